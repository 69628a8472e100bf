# Both methods for speakers with no transcripts, against the minutes of enrolment.
include common.mk

TEST := voices/$(SPLIT)

tables: $(TEST)/speech.npz $(TEST)/outcomes.npz
	$(chimesep) score $< voices:all=$(TEST)/outcomes.npz -o "$$RESULTS_DIR/voices.csv"
	$(chimesep) report "$$RESULTS_DIR/voices.npz" -o "$$RESULTS_DIR/voices.html"

$(TEST)/speech.npz:
	$(chimesep) pick-voices $(corpus) --split $(SPLIT) -o $@

$(TEST)/outcomes.npz: $(TEST)/speech.npz
	$(chimesep) try-voices $< $(call optional,--noise,NOISE) -o $@
