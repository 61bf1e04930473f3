"""The pure core: values in, values out. It does no I/O and reads no clock."""
