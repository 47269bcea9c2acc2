# What each preset and each method changes in the defaults of settings.py.
presets:
  fast:
    backbone_size: 168
    model:
      latent: 16
      hidden: 128
      filters: 0
      encoder: {coarse: []}
      classifier: {fine: [24], coarse: [32]}
      generator: {coarse: [32, 32]}
    training: {epochs: 1.2, min_steps: 200, max_steps: 1000, learning_rate: 0.005, curve_points: 3}
    prior: {components: 6}
    dream: {kl_weight: 0.5}
    classifier: {reconstructions: 1, weight_decay: 0}
    wake: {every: 8, share: 0.5, weight: 32}
  standard: {}
  best:
    model:
      latent: 64
      hidden: 512
      encoder: {fine: [32], coarse: [64, 64]}
      classifier: {fine: [64, 128], coarse: [128, 128]}
      generator: {fine: [64, 32], coarse: [128, 128]}
      critic: {fine: [32], coarse: [64]}
    training: {epochs: 40, min_steps: 3000, max_steps: 40000, learning_rate: 0.001}
    wake: {every: 1, share: 0.5, weight: 2}

# Where no task has labels, z has to carry the class too, and reconstruction is what counts.
without_labels:
  fast: {}
  standard:
    model: {latent: 64, filters: 0}
    training: {epochs: 2}
    replay: {share: 0.5, anchor: 2}
    dream: {kl_weight: 0.05}
  best:
    model: {filters: 0}
    dream: {kl_weight: 0.05}

# With `dream.disentangle`. Under its penalties, a dense encoder or a higher rate leaves z unused.
disentangled:
  model: {latent: 8, encoder: {coarse: [32]}}
  training: {batch: 64, learning_rate: 0.002, min_steps: 750}
  wake: {weight: 0}

# With `photo.enabled`. A step costs several times as much, so batches are small.
photos:
  methods: [vaegan, triplet, joint]
  always:
    model: {latent: 32, hidden: 256, encoder: {fine: [], coarse: [32]}, modulated: [128, 128, 64, 32]}
    training: {batch: 32, learning_rate: 0.002}
    replay: {share: 0.5, anchor: 20}
    dream: {kl_weight: 1.5}
    wake: {share: 0.5, weight: 0.1}
  fast:
    model: {modulated: [64, 64, 32, 16]}
    training: {epochs: 5, min_steps: 100, max_steps: 400}
  standard:
    training: {epochs: 22, min_steps: 300, max_steps: 1800}
  best:
    model: {latent: 64, modulated: [192, 128, 128, 64, 32]}
    training: {epochs: 60, min_steps: 1500, max_steps: 20000}

methods:
  vaegan: {}
  joint: {joint: true}
  triplet:
    model: {class_input: false}
    triplet: {weight: 1}
  # A baseline is there to show what its networks forget, so it gets no class statistics.
  finetune: &without_replay
    backbone: none
    model: {filters: 0}
    replay: {enabled: false}
  ewc: *without_replay
  vae-replay:
    backbone: none
    model: {class_input: false, filters: 0}
    replay: {anchor: 0, labels: predicted}
    prior: {components: 0}
    dream: {kl_weight: 1}
    classifier: &plain_distillation
      {reconstructions: 0, distillation: 1, temperature: 2, feature_distillation: 0}
  gan-replay:
    backbone: none
    model: {encodes: false, filters: 0}
    replay: {anchor: 0}
    prior: {components: 0}
    classifier: *plain_distillation
    wake: {every: 1, share: 1, weight: 1, fakes: prior, shared_optimizer: false}
