"""The C++ runtime of cpp_export/, called through ctypes. It is the default executor on a CPU."""
