# The tables of docs/results.md. A column is measured (see page.py) or comes from a row's notes.
- name: accuracy
  columns: [Accuracy, Mean accuracy, Published, Target, Task inferred, Seconds, Peak (GB), Seeds]
  rows:
    - {name: mnist-fashion, experiment: mnist-fashion, seeds: 3, notes: {Published: 98.76 / 92.01, Target: 99.1 / 92.5}}
    - {name: fashion-mnist, experiment: fashion-mnist, notes: {Published: 89.24 / 98.77, Target: 89.5 / 99.3}}
    - {name: mnist-svhn, experiment: mnist-svhn, notes: {Published: 96.63 / 81.97, Target: 98.3 / 88}}
    - {name: svhn-mnist, experiment: svhn-mnist, notes: {Published: 80.99 / 98.55, Target: 82 / 99.2}}
    - {name: semi-supervised, experiment: semi-supervised, notes: {Published: 95.66 on MNIST, Target: 97.9 on MNIST}}

- name: splits
  columns: [Mean accuracy, Forgetting, Published, Target, Seconds, Input wait (%), Seeds]
  rows:
    - {name: split-mnist, <<: &split-mnist {experiment: split-mnist, evaluate: &lenet {features: lenet_mnist.onnx}}, seeds: 3, notes: {Published: DGR 91.3; RtF 92.6; generative classifier 93.8, Target: "98.0"}}
    - {name: split-fashion, experiment: split-fashion, notes: {Target: "90"}}
    - {name: split-cifar10, experiment: split-cifar10, notes: {Published: DGR 17.2; generative classifier 56.0, Target: "68"}}
    - {name: split-flowers, experiment: split-flowers, notes: {Target: "66"}}
    - {name: split-mnist-fast, <<: *split-mnist, settings: &fast {preset: fast}, seeds: 3, notes: {Target: "97"}}
    - {name: split-fashion-fast, experiment: split-fashion, settings: *fast}
    - {name: split-cifar10-fast, experiment: split-cifar10, settings: *fast}

- name: without-replay
  columns: [Accuracy]
  rows:
    - {name: mnist-fashion, experiment: mnist-fashion, settings: &no-replay {preset: fast, replay.enabled: false}}
    - {name: semi-supervised, experiment: semi-supervised, settings: *no-replay}

- name: representation
  columns: [Rec, Acc, Published Rec; Acc, Target Rec; Acc, Latents, KL, Task inferred, Seconds]
  rows:
    - name: mnist-fashion
      experiment: mnist-fashion-unsupervised
      evaluate: &samples {sample_accuracy: true}
      notes: {Published Rec; Acc: 4.75 / 17.44; 92.53 / 67.66, Target Rec; Acc: 3.5 / 8.5; 96 / 78}
    - name: fashion-mnist
      experiment: fashion-mnist-unsupervised
      evaluate: *samples
      notes: {Published Rec; Acc: 13.16 / 4.92; 66.97 / 93.29, Target Rec; Acc: 9.5 / 3.5; 78 / 96}

- name: disentanglement
  columns: [MIG, Rec, KL, Seeds]
  rows:
    - {name: sprites, experiment: sprites, settings: *fast, seeds: 2}
    - {name: sprites-disentangled, experiment: sprites, settings: &disentangled {preset: fast, dream.disentangle: true, training: {min_steps: 750, max_steps: 1500}}, seeds: 2}
    - {name: sprites-svhn, experiment: sprites-svhn, settings: *fast}
    - {name: sprites-svhn-disentangled, experiment: sprites-svhn, settings: *disentangled}

- name: scaling
  columns: [Step (ms), Task (s), Memory (MB), Input wait (%), Mean accuracy]
  rows:
    - {name: omniglot, experiment: omniglot, evaluate: &classifier {features: classifier}}
    - {name: omniglot-fast, experiment: omniglot, settings: *fast, evaluate: *classifier}

- name: generation
  columns: [FID, Sajjadi's P / R, Kynkäänniemi's P / R, IS, Judge, Samples a task, Published, Target, Seconds]
  rows:
    - {name: dirichlet-mnist-triplet, experiment: dirichlet-mnist, evaluate: *lenet, notes: {Published: 19; .97 / .96, Target: 15; .97 / .96}}
    - {name: split-mnist, <<: *split-mnist, seeds: 3, notes: {Published: Multiband GAN 9; .99 / .99, Target: "8"}}
    - {name: dirichlet-fashion-triplet, experiment: dirichlet-fashion, evaluate: &few {features: inception, samples: 150}, notes: {Published: 83; .61 / .65, Target: 30% below vae-replay}}
    - {name: dirichlet-fashion-vae-replay, experiment: dirichlet-fashion, settings: &vae {method: vae-replay}, evaluate: *few}
    - {name: omniglot, experiment: omniglot, evaluate: *classifier, notes: {Target: 30% below vae-replay}}
    - {name: omniglot-vae-replay, experiment: omniglot, settings: *vae, evaluate: *classifier}
    - {name: cifar10-mnist, experiment: cifar10-mnist, evaluate: &inception {features: inception, samples: 250}, notes: {Target: IS above both baselines}}
    - {name: cifar10-mnist-vae-replay, experiment: cifar10-mnist, settings: *vae, evaluate: *inception}
    - {name: cifar10-mnist-gan-replay, experiment: cifar10-mnist, settings: {method: gan-replay}, evaluate: *inception}

- name: baselines
  columns: [Mean accuracy, Forgetting, FID, Seconds]
  rows:
    - {name: split-mnist-vaegan, <<: *split-mnist, settings: *fast}
    - {name: split-mnist-triplet, <<: *split-mnist, settings: &triplet {preset: fast, method: triplet}}
    - {name: split-mnist-finetune, <<: *split-mnist, settings: &finetune {preset: fast, method: finetune}}
    - {name: split-mnist-ewc, <<: *split-mnist, settings: &ewc {preset: fast, method: ewc}}
    - {name: split-mnist-vae-replay, <<: *split-mnist, settings: &vae-replay {preset: fast, method: vae-replay}}
    - {name: split-mnist-gan-replay, <<: *split-mnist, settings: &gan-replay {preset: fast, method: gan-replay}}
    - {name: split-mnist-joint, <<: *split-mnist, settings: &joint {preset: fast, method: joint, training.epochs: 2.7, training.max_steps: 3000}}
    - {name: split-mnist-independent, <<: *split-mnist, settings: *fast, independent: true}
    - {name: mnist-fashion-vaegan, experiment: mnist-fashion, settings: *fast}
    - {name: mnist-fashion-triplet, experiment: mnist-fashion, settings: *triplet}
    - {name: mnist-fashion-finetune, experiment: mnist-fashion, settings: *finetune}
    - {name: mnist-fashion-ewc, experiment: mnist-fashion, settings: *ewc}
    - {name: mnist-fashion-vae-replay, experiment: mnist-fashion, settings: *vae-replay}
    - {name: mnist-fashion-gan-replay, experiment: mnist-fashion, settings: *gan-replay}
    - {name: mnist-fashion-joint, experiment: mnist-fashion, settings: {preset: fast, method: joint, training.epochs: 1.67, training.max_steps: 3000}}

- name: triplet
  columns: [FID, Overlap, Mean accuracy]
  rows:
    - {name: weight-0, <<: *split-mnist, settings: {<<: *triplet, triplet.weight: 0}}
    - {name: margin-1, <<: *split-mnist, settings: {<<: *triplet, triplet.margin: 1}}
    - {name: margin-3, <<: *split-mnist, settings: *triplet}
    - {name: margin-5, <<: *split-mnist, settings: {<<: *triplet, triplet.margin: 5}}
    - {name: margin-10, <<: *split-mnist, settings: {<<: *triplet, triplet.margin: 10}}
    - {name: vaegan-with-triplets, <<: *split-mnist, settings: {preset: fast, triplet.weight: 1}}

- name: ablation
  columns: [Mean accuracy, FID, Mean task inferred, Seconds]
  rows:
    - {name: defaults, <<: *split-mnist, settings: *fast}
    - {name: paper, <<: *split-mnist, settings: *fast, paper: true}
    - {name: adam, <<: *split-mnist, settings: {preset: fast, training.optimizer: adam}}
    - {name: no-fitted-prior, <<: *split-mnist, settings: {preset: fast, prior.components: 0}}
    - {name: no-anchor, <<: *split-mnist, settings: {preset: fast, replay.anchor: 0}}
    - {name: no-reconstructions, <<: *split-mnist, settings: {preset: fast, classifier.reconstructions: 0}}
    - {name: no-distillation, <<: *split-mnist, settings: &no-distillation {preset: fast, classifier: {distillation: 0, feature_distillation: 0}}}
    - {name: predicted-labels, <<: *split-mnist, settings: {preset: fast, replay.labels: predicted}}
    - {name: full-kl, <<: *split-mnist, settings: {preset: fast, dream.kl_weight: 1}}
    - {name: task-from-z, <<: *split-mnist, settings: {preset: fast, model.task_from: latent}}
    - name: papers-wake
      <<: *split-mnist
      settings:
        preset: fast
        model.conditional_critic: false
        wake: {every: 1, share: 1, weight: 1, fakes: prior, shared_optimizer: false}
    - {name: no-wake, <<: *split-mnist, settings: {preset: fast, wake.weight: 0}}

# The changes that are meant for long training, photos, many tasks and few labels.
- name: ablation-elsewhere
  columns: [Mean accuracy, FID, Seconds]
  rows:
    - {name: standard, <<: *split-mnist}
    - {name: standard-no-wake, <<: *split-mnist, settings: {wake.weight: 0}}
    - {name: standard-no-weight-decay, <<: *split-mnist, settings: {classifier.weight_decay: 0}}
    - {name: cifar10, experiment: split-cifar10, settings: *fast}
    - {name: cifar10-no-distillation, experiment: split-cifar10, settings: *no-distillation}
    - {name: cifar10-no-sharpening, experiment: split-cifar10, settings: &no-sharpening {preset: fast, classifier.sharpening: 0}}
    - {name: cifar10-no-detail, experiment: split-cifar10, settings: {preset: fast, classifier.detail: 0}}
    - {name: cifar10-predicted-labels, experiment: split-cifar10, settings: {preset: fast, replay.labels: predicted}}
    - {name: fashion, experiment: split-fashion, settings: *fast}
    - {name: fashion-no-sharpening, experiment: split-fashion, settings: *no-sharpening}
    - {name: omniglot, experiment: omniglot, settings: *fast, evaluate: *classifier}
    - {name: omniglot-no-sharpening, experiment: omniglot, settings: *no-sharpening, evaluate: *classifier}
    - {name: semi-supervised, experiment: semi-supervised, settings: *fast}
    - {name: semi-supervised-no-consistency, experiment: semi-supervised, settings: {preset: fast, classifier.consistency: 0}}
    - {name: semi-supervised-no-augmentation, experiment: semi-supervised, settings: {preset: fast, classifier: {shift: 0, distort_after: null}}}

# Each joint row takes as many steps as the row above it.
- name: generality
  columns: [Mean accuracy, Forgetting, Seconds]
  rows:
    - {name: alphabets, experiment: alphabets}
    - {name: alphabets-joint, experiment: alphabets, settings: &joint-1800 {method: joint, training.min_steps: 900}}
    - {name: sprites, experiment: split-sprites}
    - {name: sprites-joint, experiment: split-sprites, settings: {method: joint, training.min_steps: 638}}
    - {name: mnist-50-a-class, experiment: split-mnist, settings: {data.per_class: 50}}
    - {name: mnist-50-a-class-joint, experiment: split-mnist, settings: {<<: *joint-1800, data.per_class: 50}}
    - {name: fashion-50-a-class, experiment: split-fashion, settings: {data.per_class: 50}}
    - {name: fashion-50-a-class-joint, experiment: split-fashion, settings: {<<: *joint-1800, data.per_class: 50}}
    - {name: mnist-shuffled-fast, experiment: split-mnist, settings: &shuffled {preset: fast, data.class_order: 1}}
    - {name: mnist-fast-joint, <<: *split-mnist, settings: *joint}
    - {name: fashion-shuffled-fast, experiment: split-fashion, settings: *shuffled}
    - {name: fashion-fast-joint, experiment: split-fashion, settings: *joint}
