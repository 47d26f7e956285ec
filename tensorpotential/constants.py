"""The names of tensors, input.yaml keys and DataFrame columns, as constants for users' scripts.

Names and values are those of upstream GRACE, so that `constants.PREDICT_FORCES` works in both.
"""

# What a model computes. These are keys of `TPModel.compute` and of `extra_properties`.
PREDICT_ATOMIC_ENERGY = "atomic_energy"
PREDICT_TOTAL_ENERGY = "total_energy"
PREDICT_FORCES = "total_f"
PREDICT_VIRIAL = "virial"
PREDICT_PAIR_FORCES = "pair_f"  # `compute` and the calculator call it "z_pair_f"

# What a model reads: the inputs of `TPModel.compute` and of a SavedModel.
ATOMIC_MU_I = "atomic_mu_i"
BOND_VECTOR = "bond_vector"
BOND_IND_I = "ind_i"
BOND_IND_J = "ind_j"
BOND_MU_I = "mu_i"
BOND_MU_J = "mu_j"
N_ATOMS_BATCH_REAL = "batch_tot_nat_real"
N_ATOMS_BATCH_TOTAL = "batch_tot_nat"

# Keys of input.yaml.
INPUT_CUTOFF = "cutoff"
INPUT_CUTOFF_DICT = "cutoff_dict"
INPUT_DATA_SECTION = "data"
INPUT_REFERENCE_ENERGY = "reference_energy"
INPUT_POTENTIAL_SECTION = "potential"
INPUT_POTENTIAL_CHECKPOINT_NAME = "checkpoint_name"
INPUT_POTENTIAL_DENSE_NBR = "dense_nbr"
INPUT_POTENTIAL_FINETUNE_FOUNDATION_MODEL = "finetune_foundation_model"
INPUT_POTENTIAL_REDUCE_ELEMENTS = "reduce_elements"
INPUT_FIT_SECTION = "fit"
INPUT_FIT_LOSS = "loss"
INPUT_FIT_LOSS_ENERGY = "energy"
INPUT_FIT_LOSS_FORCES = "forces"
INPUT_FIT_LOSS_STRESS = "stress"
INPUT_FIT_LOSS_VIRIAL = "virial"

# Columns of a DataFrame of structures.
COLUMN_ASE_ATOMS = "ase_atoms"
COLUMN_ATOMIC_MAGMOM = "mag_mom"

# Keys of upstream GRACE's training batches and settings. Only users' own code reads these here.
ATOMIC_MAGMOM = "atomic_magmom"
ATOMIC_MU_I_LOCAL = "atomic_mu_i_local"
ATOMIC_POS = "atomic_positions"
CELL_VECTORS = "cell_vectors"
ATOMS_TO_STRUCTURE_MAP = "map_atoms_to_structure"
BONDS_TO_STRUCTURE_MAP = "map_bonds_to_structure"
N_NEIGHBORS_REAL = "n_neigh_real"
N_STRUCTURES_BATCH_REAL = "batch_total_num_structures"
N_STRUCTURES_BATCH_TOTAL = "n_struct_total"
DATA_REFERENCE_ENERGY = "true_energy"
DATA_REFERENCE_FORCES = "true_force"
DATA_REFERENCE_VIRIAL = "true_virial"
DATA_ENERGY_WEIGHTS = "energy_weight"
DATA_FORCE_WEIGHTS = "force_weight"
DATA_VIRIAL_WEIGHTS = "virial_weight"
DATA_STRUCTURE_ID = "structure_id"
DATA_VOLUME = "volume"
PAD_MAX_N_ATOMS = "max_nat"
PAD_MAX_N_NEIGHBORS = "max_nneigh"
PAD_MAX_N_STRUCTURES = "max_nstruct"
PAD_MAX_NEIGH = "max_neigh"
GPU_INDEX = "gpu_ind"
GPU_MEMORY_LIMIT = "mem_limit"
L2_LOSS_COMPONENT = "l2_loss_component"
PLACEHOLDER = "placeholder"
