linear:
  preset: LINEAR
  arguments: {}
linear_2:
  preset: LINEAR
  arguments: {max_order: 2, lmax: 2, normalize_prod: true, crad_init: delta, func_init: zeros,
    constant_out_shift: 1.5}
linear_4:
  preset: LINEAR
  arguments: {max_order: 4, lmax: 2, basis_type: Cheb, rad_base_normalized: true}
fs:
  preset: FS
  arguments: {}
fs_2:
  preset: FS
  arguments: {max_order: 2, lmax: 3, n_rad_max: 7, parity: full, simplify_prod: false,
    normalize_prod: false, chem_init: zeros}
1v:
  preset: GRACE_1LAYER_v1_24
  arguments: {}
1v_2:
  preset: GRACE_1LAYER_v1_24
  arguments:
    max_order: 2
    mlp_radial: false
    norm_out: layer
    zbl_cutoff: 2.0
    cutoff_dict: {MoNb: 4.0}
    func_init: zeros
2v:
  preset: GRACE_2LAYER_v1_24
  arguments: {}
2v_2:
  preset: GRACE_2LAYER_v1_24
  arguments:
    max_order: 3
    lmax: 2
    n_rad_max: 6
    indicator_lmax: 2
    mlp_radial: false
    norm_out: layer
    func_init: zeros
    zbl_cutoff: {Mo*: 2.0}
1l:
  preset: GRACE_1LAYER_latest
  arguments: {}
1l_2:
  preset: GRACE_1LAYER_latest
  arguments:
    max_order: 3
    atomic_shift_map: {0: 1.0, 1: 2.0}
    avg_n_neigh: 30.0
    func_init: zeros
    cutoff_dict: CUTOFF_2L
1l_1:
  preset: GRACE_1LAYER_latest
  arguments: {max_order: 1}
2l:
  preset: GRACE_2LAYER_latest
  arguments: {}
2l_2:
  preset: GRACE_2LAYER_latest
  arguments: {max_order: 2, lmax: 2, indicator_lmax: 0, constant_out_scale: 2.0, func_init: zeros,
    zbl_cutoff: 2.0}
2l_3:
  preset: GRACE_2LAYER_latest
  arguments:
    max_order: 3
    lmax: [3, 2]
    indicator_lmax: 2
    n_rad_max: [5, 6]
    prod_func_n_max: [5, 7]
scaled:
  preset: GRACE_2LAYER_scaled
  arguments:
    scales: [0.5, 0.25]
    func_init: zeros
