# The targets that users name. help.txt lists them and their variables: only those are accepted.
include common.mk

experiment := $(chimesep) experiment --
require_corpus = $(if $($(1)),,$(error give the corpus: make $@ $(1)=DIR))
run_on_demo = CHIMESEP_PRESET=demo $(experiment) $(1) "$$CHIMESEP_STAGES/demo"

# A variable that a target does not use is an error.
reject_variables = $(if $(filter $(2),$(MAKECMDGOALS)),$(foreach name,$(1),\
  $(if $($(name)),$(error make $(MAKECMDGOALS) does not take $(name): leave it out))))
$(call reject_variables,EXPORT SYSTEMS MIXTURES,voices ssc-keywords)
$(call reject_variables,MIXTURES,chime)
$(call reject_variables,ROOM GRAMMAR,voices)
$(call reject_variables,NOISE ROOM,ssc ssc-keywords ssc-blind)
$(call reject_variables,EXPORT SYSTEMS MIXTURES SWEEP GRAMMAR ROOM,finder corrector)
$(call reject_variables,SPLIT PRESET SET CONFIG SWEEP CACHE_DIR RESULTS_DIR GRAMMAR NOISE ROOM \
  EXPORT SYSTEMS MIXTURES FSDD COMMANDS SPEECH,results)

demo:
	$(call run_on_demo,both)

chime:
	$(call require_corpus,CHIME)$(experiment) chime "$$CHIME"

ssc:
	$(call require_corpus,GRID)$(experiment) ssc "$$GRID"

ssc-keywords ssc-blind: ssc-%:
	$(call require_corpus,GRID)$(experiment) ssc "$$GRID" $*

# $(call download,NAME[,DIRECTORY]) creates data/corpora/DIRECTORY. The default is NAME.
download = $(chimesep) download $(1) $(call optional,--sources,DOWNLOADS) \
  -o data/corpora/$(or $(2),$(1))

# Without CHiME, GRID is mixed with DEMAND's noise.
grid := $(if $(GRID),"$$GRID",data/corpora/grid)
tables:
	$(if $(SWEEP),$(error sweep one paper at a time: make chime or make ssc))
	$(if $(GRID),,$(call download,grid))
	$(if $(CHIME)$(NOISE),,$(call download,demand))
	$(if $(CHIME)$(NOISE),,NOISE=data/corpora/demand) \
	  $(experiment) chime $(if $(CHIME),"$$CHIME",$(grid))
	$(experiment) ssc $(grid)

# $(call run_on_download,NAME,DIRECTORY[,ASSIGNMENTS]) runs the target's goal in joined.mk on
# downloaded speech, with ESC-10 as the default noise.
define run_on_download
$(call download,$(1),$(2))
$(if $(NOISE),,$(call download,esc10))
$(3) $(if $(NOISE),,NOISE=data/corpora/esc10) $(experiment) joined data/corpora/$(2) $@
endef

digits:
	$(if $(FSDD),$(experiment) joined "$$FSDD" $@,$(call run_on_download,fsdd,fsdd))

commands:
	$(if $(COMMANDS),$(experiment) joined "$$COMMANDS" $@,\
	  $(call run_on_download,arabic-commands,commands))

an4:
	$(call download,an4)
	$(if $(NOISE),,$(call download,esc10))
	CHIMESEP_PRESET=an4 $(if $(NOISE),,NOISE=data/corpora/esc10) $(experiment) both data/corpora/an4

voices:
	$(if $(SPEECH),$(experiment) voices "$$SPEECH",\
	  $(call run_on_download,arabic-commands,commands,$(if $(RESULTS_DIR),,RESULTS_DIR=results/voices)))

# Everything in results/. The printed run tests the paper's pruning rule, which is slow, on few mixtures.
published_scores := $(foreach corpus,commands an4 fsdd demo,$(foreach paper,chime ssc,\
  results/$(corpus)/$(paper).npz)) results/commands-printed/ssc.npz
results:
	$(chimesep) run digits
	$(chimesep) run commands
	$(chimesep) run an4
	$(chimesep) run voices
	$(chimesep) run demo
	$(chimesep) run digits PRESET=tuned RESULTS_DIR=results/fsdd-tuned
	$(chimesep) run ssc GRID=data/cache/commands/strings PRESET=printed SET=mix.mixtures=5 \
	  CACHE_DIR=data/cache/commands-printed RESULTS_DIR=results/commands-printed
	$(chimesep) claims $(published_scores) -o results/claims.md

# The models that ship with the package, to be copied into chimesep/recordings/bundled.
train = $(foreach name,CONFIG SET JOBS FORCE,$(if $($(name)),CHIMESEP_$(name)="$$$(name)")) $(chimesep)

finder:
	$(if $(SPEECH),,$(call download,librispeech-251,finder/speech/librispeech-251))
	$(if $(SPEECH),,$(call download,speechocean,finder/speech/speechocean))
	$(if $(SPEECH),,$(call download,wake-words,finder/speech/wake-words))
	$(if $(NOISE),,$(call download,ambience,finder/noise/ambience))
	$(if $(NOISE),,$(call download,effects,finder/noise/effects))
	$(if $(NOISE),,$(call download,instruments,finder/notes))
	$(train) train-finder $(if $(SPEECH),"$$SPEECH",data/corpora/finder/speech) \
	  $(if $(NOISE),"$$NOISE",data/corpora/finder/noise --notes data/corpora/finder/notes) \
	  -o data/bundled/finder.npz

corrector:
	$(call require_corpus,SPEECH)$(train) train-stranger "$$SPEECH" -o data/bundled/stranger.npz
	$(train) train-corrector "$$SPEECH" --stranger data/bundled/stranger.npz \
	  -o data/bundled/corrector.npz

cache clean:
	$(chimesep) cache $(if $(filter clean,$@),--free) $(call optional,--,CACHE_DIR)

bench-data:
	$(call download,an4)
	$(call download,esc10)
	SPLIT=test $(call run_on_demo,chime) chime/test/features.npz chime/test/recordings.npz
	SPLIT=test $(call run_on_demo,ssc) ssc/test/separated-nfhmm.npz
