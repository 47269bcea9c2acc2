# The 64x64 path of the CelebA experiments: sprites with known factors, then an unlike domain.
tasks: [data/sprites.npz, svhn=svhn_cropped]
labels: none
shape: 64x64x3
backbone: none
