# make an4: also the clean test, and as many mixtures as the second paper has.
simulate:
  snrs: [clean, 9, 6, 3, 0, -3, -6]
mix:
  mixtures: 10
