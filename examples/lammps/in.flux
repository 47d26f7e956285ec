# The heat flux in molybdenum, as a Green-Kubo calculation needs it.
# README.md says how to make graceplugin.so and mo.grace.
plugin load ./graceplugin.so
units metal
lattice bcc 3.15
region box block 0 5 0 5 0 5
create_box 1 box
create_atoms 1 box
mass 1 95.95

pair_style grace
pair_coeff * * mo.grace Mo

# The heat flux of a many-body potential needs centroid/stress/atom, and not stress/atom.
compute ke all ke/atom
compute pe all pe/atom
compute stress all centroid/stress/atom NULL virial
compute flux all heat/flux ke pe stress

variable steps index 1000
velocity all create 600 1
timestep 0.002
fix nve all nve
thermo 10
thermo_style custom step etotal c_flux[1] c_flux[2] c_flux[3]
run ${steps}
