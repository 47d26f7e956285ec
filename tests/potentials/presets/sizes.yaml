LINEAR: null
FS:
  small:
    rcut: 7
    max_order: 3
    lmax: [5, 5, 4]
    n_rad_max: [20, 15, 10]
    embedding_size: 32
    fs_parameters:
    - [1.0, 1.0]
    - [1.0, 0.5]
  medium:
    rcut: 7
    lmax: [5, 5, 4, 3]
    n_rad_max: [20, 15, 10, 5]
    embedding_size: 64
    max_order: 4
    fs_parameters:
    - [1.0, 1.0]
    - [1.0, 0.5]
    - [1.0, 2]
    - [1.0, 0.75]
  large:
    rcut: 7
    lmax: [5, 5, 4, 3]
    n_rad_max: [20, 20, 15, 10]
    embedding_size: 72
    max_order: 4
    fs_parameters:
    - [1.0, 1.0]
    - [1.0, 0.5]
    - [1.0, 2]
    - [1.0, 0.75]
    - [1.0, 1.5]
GRACE_1LAYER_v1_24:
  small: {rcut: 6, lmax: 3, n_rad_max: 20, max_order: 3, n_mlp_dens: 10}
  medium: {rcut: 6, lmax: 4, n_rad_max: 32, max_order: 4, n_mlp_dens: 12}
  large: {rcut: 6, lmax: 4, n_rad_max: 48, max_order: 4, n_mlp_dens: 16}
GRACE_2LAYER_v1_24:
  small:
    rcut: 6
    lmax: [3, 2]
    max_order: 3
    n_rad_max: [20, 32]
    n_mlp_dens: 8
  medium:
    rcut: 6
    lmax: [3, 3]
    max_order: 4
    n_rad_max: [32, 42]
    n_mlp_dens: 10
  large:
    rcut: 6
    lmax: [4, 3]
    max_order: 4
    n_rad_max: [32, 48]
    n_mlp_dens: 12
GRACE_1LAYER_latest:
  small: {rcut: 6, lmax: 4, n_rad_max: 32, prod_func_n_max: 32, max_order: 4, n_mlp_dens: 10,
    n_rad_base: 8}
  medium: {rcut: 6, lmax: 4, n_rad_max: 32, prod_func_n_max: 64, max_order: 4, n_mlp_dens: 12,
    n_rad_base: 8}
  large: {rcut: 6, lmax: 4, n_rad_max: 42, prod_func_n_max: 64, max_order: 4, n_mlp_dens: 16,
    n_rad_base: 10}
GRACE_2LAYER_latest:
  small:
    rcut: 6
    lmax: [4, 3]
    max_order: 4
    indicator_lmax: 1
    n_rad_max: [32, 32]
    prod_func_n_max: [32, 32]
    n_mlp_dens: 12
    n_rad_base: 8
  medium:
    rcut: 6
    lmax: [4, 3]
    max_order: 4
    indicator_lmax: 1
    n_rad_max: [42, 32]
    prod_func_n_max: [42, 64]
    n_mlp_dens: 16
    n_rad_base: 10
  large:
    rcut: 6
    lmax: [4, 3]
    max_order: 4
    indicator_lmax: 3
    n_rad_max: [42, 32]
    prod_func_n_max: [42, 64]
    n_mlp_dens: 16
    n_rad_base: 10
