# Lifelong VAEGAN, Table 1. Score it with `evaluate --sample-accuracy`.
tasks: [mnist, fashion_mnist]
labels: none
model:
  latent: 64
  classifier: {fine: [], coarse: [32]}  # It has only the task to infer.
dream: {kl_weight: 0.1}
