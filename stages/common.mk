# Shared by all the rules. An experiment's paths lie inside the corpus's cache directory.
#
# Make only orders the stages: chimesep asks it what it would run, and runs that in one process.
# Each stage knows from its fingerprint whether it has work. So a recipe holds only chimesep's
# commands and $(MAKE), and reads users' values as "$$VARIABLE". Make itself knows SPLIT, PRESET
# and MODELS, and of other variables only whether they are given.

# UNSEEN lists the outputs of `prepare` that have unseen speakers. It is known only after that stage,
# so it must not change any earlier command.

# MODELS is `models`, but for a devel run or a sweep that would replace the test run's models.

chimesep := chimesep
corpus := "$$CORPUS"

# $(call optional,--flag,VARIABLE) passes a variable on if the user gave it.
optional = $(if $($(2)),$(1) "$$$(2)")

prepare := $(chimesep) prepare $(corpus) --split $(SPLIT) $(call optional,--grammar,GRAMMAR)

# $(call rows,TABLE,PREFIX,SYSTEMS) names rows for `chimesep score`, as TABLE:SYSTEM=PATH.
rows = $(foreach system,$(3),$(1):$(system)=$(2)$(system).npz)
row_files = $(foreach row,$(1),$(lastword $(subst =, ,$(row))))

# External systems: EXPORT gives them the data, and SYSTEMS names their output.
exported := $(if $(EXPORT),exported)
entered = $(if $(SYSTEMS),all:all=$(TEST)/systems.npz)

.SECONDARY:
