# Known factors, for the mutual information gap.
# data/sprites.npz holds the sprites of Li and Mandt (2018), with factors_test.
tasks: [data/sprites.npz]
labels: none
training: {min_steps: 400}
backbone: none
