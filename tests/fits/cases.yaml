# What all cases share. A batch of 20 holds the whole set, so the order of structures plays no part.
input:
  cutoff: 4.5
  data: {filename: data.pkl.gz, test_size: 0.25, reference_energy: auto}
  potential: {filename: model.yaml, checkpoint_name: checkpoint}
  fit: {optimizer: Adam, maxiter: 4, batch_size: 20, test_batch_size: 2, eval_init_stats: true, jit_compile: false}

fits:
  square:
    loss: {energy: {weight: 2}, forces: {weight: 3}, virial: {weight: 0.1}, l2_reg: 1.0e-3}
    opt_params: {learning_rate: 0.01, use_ema: true, ema_momentum: 0.5, clipnorm: 0.1, weight_decay: 0.5, amsgrad: true}
    scheduler: cosine_decay
    scheduler_params: {minimum_learning_rate: 0.001, warmup_epochs: 1}
    compute_convex_hull: true
    # All but the shifts: upstream GRACE takes the norm of their gradient before it adds up the atoms.
    trainable_variable_names: &unshifted [R_Linear, A_Chem, A1/, rho/, Z/, LinMLP]
  huber:
    loss:
      energy: {weight: 2, type: mae}
      forces: {weight: 3, type: huber, delta: 0.05, use_l2_norm: true, scale_w_by_norm: true, norm_threshold: 0.8}
      stress: {weight: 5, type: huber, delta: 0.05}
      l2_reg: 1.0e-3
    opt_params: {learning_rate: 0.02, beta_1: 0.7, beta_2: 0.9, epsilon: 1.0e-3, clipvalue: 0.001}
    scheduler: linear_decay
    scheduler_params: {minimum_learning_rate: 0.002}
    loss_norm_by_batch_size: true
    trainable_variable_names: [reducing_AA, Z/Chem]
  piecewise:
    loss:
      energy: {weight: 2, type: piecewise_linear}
      forces: {weight: 3, type: piecewise_linear, beta_2: 0.3}
      stress: {weight: 5, type: piecewise_linear, use_frobenius_norm: true}
    opt_params: {learning_rate: 0.01, global_clipnorm: 0.05, epsilon: 1.0e-3}
    scheduler: exponential_decay
    scheduler_params: {minimum_learning_rate: 0.001}
    trainable_variable_names: *unshifted
  plateau:
    loss:
      energy: {weight: 50, type: huber, delta: 0.05}
      forces: {weight: 1, type: huber, delta: 0.05}
      switch: {after_iter: 9, learning_rate_reduction_factor: 0.5, energy: {weight: 5}, forces: {weight: 2, delta: 0.2}}
    maxiter: 12
    opt_params: {learning_rate: 0.1, use_ema: true, ema_momentum: 0.2}
    scheduler: reduce_on_plateau
    scheduler_params: {patience: 1, reduction_factor: 0.5, cooldown: 1, minimum_learning_rate: 0.001}
  lbfgs:
    loss: {energy: {weight: 2}, forces: {weight: 3}, stress: {weight: 5}, l2_reg: 1.0e-5}
    optimizer: L-BFGS-B
    opt_params: {maxcor: 5}
    batch_size: 4
  unnormalized:
    loss:
      energy: {weight: 2, type: huber, delta: 0.05, normalize_by_samples: false}
      forces: {weight: 3, type: huber, delta: 0.05, normalize_by_samples: false}
    normalize_weights: true
    opt_params: {learning_rate: 0.01}
    learning_rate_reduction: {patience: 5, factor: 0.9, min: 0.001}
  hull:
    loss: {energy: {weight: 2}, forces: {weight: 3}, stress: {weight: 5}}
    weighting: {type: energy_based, DElow: 0.1, DEup: 0.5, DFup: 6.0, DE: 0.2, DF: 0.5, wlow: 0.8}
    compute_convex_hull: true
    optimizer: L-BFGS-B
    maxiter: 2
    batch_size: 4
