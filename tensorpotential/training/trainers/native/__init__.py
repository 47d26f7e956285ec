"""The trainer that uses the C++ runtime. It is the default on a CPU."""
