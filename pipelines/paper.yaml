# Lifelong VAEGAN as its paper gives it: every improvement of ours is off.
# Add tasks with --task, and choose the size of the networks with --preset.
model: {conditional_critic: false, task_from: latent, filters: 0}
training: {batch: 64, optimizer: adam, learning_rate: 0.001, decay: false}
replay: {share: 0.5, anchor: 0, labels: predicted}
prior: {components: 0}
dream: {kl_weight: 1, categorical_kl_weight: 1, total_correlation: 0}
classifier:
  reconstructions: 0
  distillation: 0
  feature_distillation: 0
  weight_decay: 0
  task_weight: 1
  consistency: 0
  shift: 0
  distort_after: null
wake: {every: 1, share: 1, weight: 1, fakes: prior, shared_optimizer: false}
backbone: none
