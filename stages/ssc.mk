# The second paper: two-talker separation.
.DEFAULT_GOAL := tables
include common.mk

TRAIN := ssc/train
TEST := ssc/$(SPLIT)
# With unseen speakers, match-groups chooses the models of each mixture.
unseen := $(filter ssc/corpus,$(UNSEEN))
matched := $(if $(unseen),matched-)
TRUTH := $(TEST)/$(matched)mixtures.npz
KEYWORD_TRUTH := $(TEST)/$(matched)keyword-mixtures.npz

# Each of these rows differs from nfhmm only in its language model. MIXTURES have no transcripts,
# and an unseen speaker has no model to which a transcript belongs.
# PRESET=printed omits them: without a grammar, the paper's rule prunes little and is too slow.
ABLATIONS := $(if $(filter printed,$(PRESET)),,\
               $(if $(MIXTURES)$(unseen),,transcript) word-loop no-grammar)

ROWS := $(call rows,separation,$(TEST)/ratios-,nfhmm $(filter tuned,$(PRESET)) $(ABLATIONS) plca oracle mixture) \
        $(entered)

.PHONY: tables keywords blind corpus exported

tables: $(TRUTH) $(exported) $(call row_files,$(ROWS))
	$(chimesep) score $< $(ROWS) -o "$$RESULTS_DIR/ssc.csv"
	$(chimesep) report "$$RESULTS_DIR/ssc.npz" $< $(TEST)/separated-nfhmm.npz \
	  -o "$$RESULTS_DIR/ssc.html"

corpus:
	$(prepare) --separation -o ssc/corpus

# Word boundaries, from the first paper's recogniser

$(TRAIN)/features.npz: corpus
	$(chimesep) features ssc/corpus/train.npz -o $@

$(TRAIN)/gmm.npz: $(TRAIN)/features.npz
	$(chimesep) train-gmm $< -o $@

$(TRAIN)/alignment.npz: $(TRAIN)/features.npz $(TRAIN)/gmm.npz
	$(chimesep) align $< -m $(TRAIN)/gmm.npz -o $@

# Speakers' models, mixtures and separation

$(MODELS)/nhmm $(MODELS)/plca: $(MODELS)/%: $(TRAIN)/alignment.npz
	$(chimesep) train-speakers $< --kind $* -o $@

$(TEST)/mixtures.npz: corpus
ifdef MIXTURES
	$(chimesep) list-mixtures ssc/corpus/train.npz "$$MIXTURES" --split $(SPLIT) -o $@
else
	$(chimesep) mix ssc/corpus/$(SPLIT).npz -o $@
endif

$(TEST)/matched-%.npz: $(TEST)/%.npz $(MODELS)/nhmm
	$(chimesep) match-groups $< -m $(MODELS)/nhmm -o $@

$(TEST)/separated-nfhmm.npz: $(TRUTH) $(MODELS)/nhmm
	$(chimesep) nfhmm-separate $< -m $(MODELS)/nhmm --audio $(TEST)/audio-nfhmm -o $@

$(TEST)/separated-transcript.npz: $(TRUTH) $(MODELS)/nhmm
	$(chimesep) nfhmm-separate $< -m $(MODELS)/nhmm --language-model transcript -o $@

$(TEST)/separated-word-loop.npz: $(TRUTH) $(MODELS)/nhmm $(TEST)/separated-nfhmm.npz
	$(chimesep) nfhmm-separate $< -m $(MODELS)/nhmm --language-model word-loop \
	  --reuse $(TEST)/separated-nfhmm.npz -o $@

$(TEST)/separated-no-grammar.npz: $(TRUTH) $(MODELS)/nhmm
	$(chimesep) nfhmm-separate $< -m $(MODELS)/nhmm --no-grammar -o $@

$(TEST)/separated-plca.npz: $(TRUTH) $(MODELS)/plca
	$(chimesep) plca-separate $< -m $(MODELS)/plca --audio $(TEST)/audio-plca -o $@

$(TEST)/ratios-%.npz: $(TEST)/separated-%.npz
	$(chimesep) bss-eval $(TRUTH) $< -o $@

$(TEST)/ratios-oracle.npz $(TEST)/ratios-mixture.npz: $(TEST)/ratios-%.npz: $(TRUTH)
	$(chimesep) bss-eval $< $* -o $@

# External systems

exported: $(TRUTH)
	$(chimesep) export-data $< ssc/corpus/train.npz -o "$$EXPORT"

$(TEST)/systems.npz: $(TRUTH) $(exported)
	$(chimesep) enter $< -o $@

# PRESET=tuned: exemplar-based refinement

$(MODELS)/exemplars: corpus
	$(chimesep) pick-exemplars ssc/corpus/train.npz -o $@

$(TEST)/separated-tuned.npz: $(TEST)/separated-nfhmm.npz $(MODELS)/exemplars
	$(chimesep) refine $(TRUTH) $< -m $(MODELS)/exemplars --audio $(TEST)/audio-tuned -o $@

# make ssc-keywords: the challenge's own measure

keywords: $(KEYWORD_TRUTH) $(TEST)/targets.npz
	$(chimesep) score $< keywords:nfhmm=$(TEST)/targets.npz -o "$$RESULTS_DIR/ssc-keywords.csv"
	$(chimesep) report "$$RESULTS_DIR/ssc-keywords.npz" -o "$$RESULTS_DIR/ssc-keywords.html"

$(TEST)/keyword-mixtures.npz: corpus
	$(chimesep) mix ssc/corpus/$(SPLIT).npz --keywords -o $@

$(TEST)/targets.npz: $(KEYWORD_TRUTH) $(MODELS)/nhmm
	$(chimesep) nfhmm-keywords $< -m $(MODELS)/nhmm -o $@

# make ssc-blind: separation without the identities of the speakers

BLIND_ROWS := pair:blind=$(TEST)/separated-blind.npz $(call rows,separation,$(TEST)/ratios-,nfhmm blind) \
              $(entered)

blind: $(TRUTH) $(exported) $(call row_files,$(BLIND_ROWS))
	$(if $(unseen),$(error ssc-blind needs known speakers: for unseen ones, make ssc is blind))
	$(chimesep) score $< $(BLIND_ROWS) -o "$$RESULTS_DIR/ssc-blind.csv"
	$(chimesep) report "$$RESULTS_DIR/ssc-blind.npz" $< $(TEST)/separated-blind.npz \
	  -o "$$RESULTS_DIR/ssc-blind.html"

$(TEST)/separated-blind.npz: $(TRUTH) $(MODELS)/nhmm
	$(chimesep) nfhmm-separate $< -m $(MODELS)/nhmm --blind -o $@
