# Both papers on one corpus.
tables:
	$(MAKE) -f chime.mk
	$(MAKE) -f ssc.mk
