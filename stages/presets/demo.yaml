# Smaller test sets, so that the demo takes minutes.
simulate:
  test_sentences: 60
multi_condition:
  copies: 3
network:
  steps: 100
mix:
  mixtures: 10
