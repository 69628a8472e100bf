# Experiments on recordings of single words.
include common.mk

# Both papers, on a Kaldi corpus of strings.
digits commands:
	$(chimesep) join-$@ "$$CORPUS" -o strings
	$(MAKE) -f both.mk corpus=strings

# Both methods without transcripts, on long recordings.
voices:
	$(chimesep) join-recordings "$$CORPUS" -o recordings
	$(MAKE) -f voices.mk corpus=recordings
