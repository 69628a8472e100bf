"""Speaker enrolment, speaker embeddings and the store of enrolled speakers."""
