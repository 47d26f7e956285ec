# Chosen by `gracemaker --data`. Change it as you like, and run `gracemaker` to fit again.
seed: 1
cutoff: 6.2
data: {filename: train.extxyz, validation_size: 2, reference_energy: 0}
potential:
  preset: GRACE_1LAYER_v1_24
  kwargs:
    lmax: 4
    n_rad_max: 16
    n_mlp_dens: 8
    embedding_size: 16
    basis_type: SBessel
    n_rad_base: 17
    mlp_radial: false
    zbl_cutoff: {MoMo: 2.27, MoNb: 2.21, NbNb: 2.21}
  scale: true
  shift: true
fit:
  loss:
    energy: {type: huber, weight: 200, delta: 0.01}
    forces: {type: huber, weight: 25, delta: 0.02}
    stress: {type: huber, weight: 50, delta: 0.01}
  optimizer: Adam
  opt_params: {learning_rate: 0.015, clipnorm: 1.0, weight_decay: 0.1, use_ema: true, ema_momentum: 0.997}
  scheduler: cosine_decay
  scheduler_params: {minimum_learning_rate: 0.0001, warmup_epochs: 10.0}
  maxiter: 1000
  minutes: 30
  batch_size: 3
  test_batch_size: 32
  checkpoint_freq: 50
