# PRESET=printed: the papers' own algorithms throughout. docs/method.md lists the differences.
factorise:
  solver: multiplicative
sid:
  form: plain
mapping:
  form: plain
  ridge: 1e-6  # only so that an atom which is never active leaves the equations solvable
spectra:
  count: 300  # the paper gives no scale; at this one, its threshold prunes about 99% of the pairs
nhmm:
  iterations: 50
  over_relaxation: 1
nfhmm:
  search: prune
plca:
  components: 100
