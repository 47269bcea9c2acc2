# Three actions in turn, each seen from three sides, at 64x64 in colour.
tasks: [data/sprites.npz]
split: 3
backbone: none
