"""The assembled model: parameters, network, learning, memory and engines."""
