# The 64x64 path of the CelebA experiments: sprites with known factors, then an unlike domain.
# data/sprites.npz holds the sprites of Li and Mandt (2018), with factors_test.
tasks: [data/sprites.npz, svhn=svhn_cropped]
labels: none
shape: 64x64x3
