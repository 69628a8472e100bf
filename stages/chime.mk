# The first paper: speaker identification, enhancement and sparse classification in noise.
.DEFAULT_GOAL := tables
include common.mk

TRAIN := chime/train
TEST := chime/$(SPLIT)
TUNING := chime/tuning
TRUTH := chime/noisy/$(SPLIT).npz

# Some rows need a model of each test speaker, and others exist only for unseen speakers.
unseen := $(filter chime/corpus,$(UNSEEN))
if_known = $(if $(unseen),,$(1))
if_unseen = $(if $(unseen),$(1))
# The system that enhances for PRESET=tuned.
TUNED_SYSTEM := $(if $(unseen),ms-group,ss)

# For example, the table sc expands to sc:ms-group=chime/test/sc-ms-group.npz and two more rows.
SYSTEM_NAMES := ms-l1 ms-group $(call if_known,ss)
ROWS := $(call rows,sid,$(TEST)/sid-,$(call if_known,sda-l1 sda ms-l1 ms-group most-active)) \
        $(call rows,enhancement,$(TEST)/words-,gmm-clean gmm-mc \
          $(call if_unseen,gmm-mc-adapted unadapted) $(SYSTEM_NAMES)) \
        $(call rows,sc,$(TEST)/sc-,$(SYSTEM_NAMES)) \
        $(call rows,quality,$(TEST)/quality-,noisy $(SYSTEM_NAMES)) \
        $(call if_known,recordings:commands=$(TEST)/recordings.npz)
ifeq ($(PRESET),tuned)
ROWS += $(call if_known,sid:tuned=$(TEST)/beam/sid.npz sid:tuned-mono=$(TEST)/sid-fused.npz) \
        enhancement:tuned=$(TEST)/beam/fused.npz enhancement:tuned-mono=$(TEST)/fused.npz \
        quality:tuned=$(TEST)/beam/quality-$(TUNED_SYSTEM).npz
endif
ROWS += $(entered)

.PHONY: tables corpus exported

tables: $(TRUTH) $(exported) $(call row_files,$(ROWS))
	$(chimesep) score $< $(ROWS) -o "$$RESULTS_DIR/chime.csv"
	$(chimesep) report "$$RESULTS_DIR/chime.npz" $(TEST)/features.npz $(MODELS)/bases.npz \
	  $(TEST)/activations-ms-l1.npz $(TEST)/activations-ms-group.npz -o "$$RESULTS_DIR/chime.html"

# Corpus and features

corpus:
	$(prepare) --without-background $(if $(NOISE),continue,stop) -o chime/corpus

chime/noisy/%.npz: corpus
	$(chimesep) simulate chime/corpus/$*.npz \
	  $(call optional,--noise,NOISE) $(call optional,--room,ROOM) -o $@

BACKGROUND := chime/noisy/background.npz

$(TRAIN)/features.npz: chime/noisy/train.npz $(BACKGROUND)
	$(chimesep) features $< -o $@

$(TRAIN)/features-noisy.npz: chime/noisy/train.npz $(BACKGROUND)
	$(chimesep) features $< --background $(BACKGROUND) --add-noise -o $@

$(TEST)/features.npz $(TUNING)/features.npz: chime/%/features.npz: chime/noisy/%.npz $(BACKGROUND)
	$(chimesep) features $< --background $(BACKGROUND) -o $@

# The recogniser

$(MODELS)/gmm-clean.npz: $(TRAIN)/features.npz
	$(chimesep) train-gmm $^ -o $@

$(MODELS)/gmm-mc.npz: $(TRAIN)/features.npz $(TRAIN)/features-noisy.npz $(TRAIN)/alignment.npz
	$(chimesep) train-gmm $(wordlist 1,2,$^) --alignment $(TRAIN)/alignment.npz -o $@

# A penalty for unseen speakers is tuned with GMMs that were not trained on the tuning speakers.
TUNING_GMM := $(call if_unseen,$(TUNING)/gmm-mc.npz)
tuning_model := $(call if_unseen,--tuning-model $(TUNING_GMM))

$(TUNING)/gmm-mc.npz: $(TRAIN)/features.npz $(TRAIN)/features-noisy.npz $(TRAIN)/alignment.npz \
                      chime/noisy/tuning.npz
	$(chimesep) train-gmm $(wordlist 1,2,$^) --alignment $(word 3,$^) --exclude $(word 4,$^) -o $@

$(TRAIN)/alignment.npz: $(TRAIN)/features.npz $(MODELS)/gmm-clean.npz
	$(chimesep) align $< -m $(MODELS)/gmm-clean.npz -o $@

# Factorisation. From here on, % is a system: ms-l1, ms-group or ss.

$(MODELS)/bases.npz: $(TRAIN)/features.npz $(TRAIN)/alignment.npz
	$(chimesep) build-bases $< --alignment $(TRAIN)/alignment.npz -o $@

$(TRAIN)/activations-%.npz: $(TRAIN)/features.npz $(MODELS)/bases.npz
	$(chimesep) factorise $< -m $(MODELS)/bases.npz --system $* --held-out -o $@

# Each system's word penalty is chosen on training speech in training noise. That speech is
# processed like the test set: $(call systems,DIRECTORY) gives the rules for the features in a directory.

chime/noisy/tuning.npz: chime/noisy/train.npz $(BACKGROUND) $(MODELS)/bases.npz
	$(chimesep) mix-tuning $< --background $(BACKGROUND) -m $(MODELS)/bases.npz -o $@

define systems
$(1)/activations-%.npz: $(1)/features.npz $(MODELS)/bases.npz
	$(chimesep) factorise $$< -m $(MODELS)/bases.npz --system $$* -o $$@

$(1)/enhanced-%.npz: $(1)/activations-%.npz
	$(chimesep) enhance $$< --features $(1)/features.npz -m $(MODELS)/bases.npz -o $$@

$(1)/quality-%.npz: $(1)/activations-%.npz
	$(chimesep) quality $(TRUTH) $$< --features $(1)/features.npz -m $(MODELS)/bases.npz -o $$@
endef
$(foreach directory,$(TEST) $(TUNING) $(TEST)/beam,$(eval $(call systems,$(directory))))

# Table 1

$(MODELS)/sid-%.npz: $(TRAIN)/activations-%.npz
	$(chimesep) train-sid $< -o $@

$(TEST)/sid-%.npz: $(TEST)/activations-%.npz $(MODELS)/sid-%.npz
	$(chimesep) sid $< -m $(MODELS)/sid-$*.npz -o $@

# The rows sda and sda-l1 use the paper's classifier, whatever sid.form is.
define plain_sda
$(MODELS)/sid-$(1).npz: $(TRAIN)/activations-$(2).npz
	$(chimesep) train-sid $$< --plain -o $$@

$(TEST)/sid-$(1).npz: $(TEST)/activations-$(2).npz $(MODELS)/sid-$(1).npz
	$(chimesep) sid $$< -m $(MODELS)/sid-$(1).npz -o $$@
endef
$(eval $(call plain_sda,sda,ms-group))
$(eval $(call plain_sda,sda-l1,ms-l1))

$(TEST)/sid-most-active.npz: $(TEST)/activations-ms-group.npz
	$(chimesep) sid $< -o $@

# Table 2

$(TEST)/words-gmm-clean.npz: $(TEST)/features.npz $(TUNING)/features.npz $(MODELS)/gmm-clean.npz
	$(chimesep) gmm-decode $< --tuning $(word 2,$^) -m $(word 3,$^) -o $@

# $(call decode,ROW,FEATURES[,OPTIONS]) gives the rule for a row that gmm-mc decodes.
define decode
$(TEST)/words-$(1).npz: $(TEST)/$(2).npz $(TUNING)/$(2).npz $(MODELS)/gmm-mc.npz $(TUNING_GMM)
	$(chimesep) gmm-decode $$< --tuning $$(word 2,$$^) -m $$(word 3,$$^) $(tuning_model) $(3) -o $$@
endef
$(eval $(call decode,gmm-mc,features))
$(eval $(call decode,gmm-mc-adapted,features,--adapt likelihood))
$(eval $(call decode,unadapted,enhanced-ms-group,--adapt none))
$(eval $(call decode,%,enhanced-%))

# Table 3

$(MODELS)/mapping-%.npz: $(TRAIN)/activations-%.npz $(TUNING)/activations-%.npz $(TRAIN)/alignment.npz
	$(chimesep) train-mapping $< --tuning $(word 2,$^) --alignment $(TRAIN)/alignment.npz -o $@

$(TEST)/sc-%.npz: $(TEST)/activations-%.npz $(MODELS)/mapping-%.npz
	$(chimesep) sc-decode $< -m $(MODELS)/mapping-$*.npz -o $@

# Quality, and external systems

$(TEST)/quality-noisy.npz: $(TRUTH)
	$(chimesep) quality $< -o $@

exported: $(TRUTH) chime/noisy/train.npz $(BACKGROUND) chime/noisy/tuning.npz
	$(chimesep) export-data $^ -o "$$EXPORT"

$(TEST)/systems.npz: $(TRUTH) $(TUNING)/features.npz $(MODELS)/gmm-mc.npz $(TUNING_GMM) $(exported)
	$(chimesep) enter $< --tuning $(word 2,$^) -m $(MODELS)/gmm-mc.npz $(tuning_model) -o $@

# The commands for users' files, on long recordings

$(TEST)/recordings.npz: corpus $(MODELS)/sid-ms-group.npz $(MODELS)/mapping-ms-group.npz \
                        $(MODELS)/gmm-mc.npz
	$(chimesep) try-recordings chime/corpus/$(SPLIT).npz -m $(MODELS) \
	  $(call optional,--noise,NOISE) -o $@

# PRESET=tuned: networks fused with the GMMs, on averaged channels and behind a beamformer

$(MODELS)/network.npz: $(TRAIN)/features.npz $(TRAIN)/alignment.npz $(BACKGROUND)
	$(chimesep) train-network $< --alignment $(TRAIN)/alignment.npz --background $(BACKGROUND) -o $@

$(TEST)/fused.npz $(TEST)/beam/fused.npz: \
%/fused.npz: %/enhanced-$(TUNED_SYSTEM).npz $(TUNING)/enhanced-$(TUNED_SYSTEM).npz $(MODELS)/gmm-mc.npz \
             $(MODELS)/network.npz
	$(chimesep) fuse-decode $< --features $*/features.npz -m $(MODELS) \
	  --tuning $(word 2,$^) $(TUNING)/features.npz -o $@

$(MODELS)/speaker-network.npz: chime/noisy/train.npz $(BACKGROUND)
	$(chimesep) train-speaker-network $< --background $(BACKGROUND) -o $@

$(TEST)/sid-fused.npz: $(TEST)/sid-ms-group.npz $(MODELS)/speaker-network.npz
	$(chimesep) fuse-sid $< -m $(MODELS) -o $@

$(MODELS)/beamformer.npz: chime/noisy/train.npz
	$(chimesep) train-beamformer $< -o $@

$(TEST)/beam/features.npz: $(TRUTH) $(BACKGROUND) $(MODELS)/beamformer.npz
	$(chimesep) features $< --background $(BACKGROUND) --beamformer $(MODELS)/beamformer.npz -o $@

$(TEST)/beam/sid.npz: $(TEST)/beam/activations-ms-group.npz $(MODELS)/sid-ms-group.npz
	$(chimesep) sid $< -m $(MODELS) -o $@
