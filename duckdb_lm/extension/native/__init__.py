"""The native feed: functions of DuckDB's C API, made with ctypes and LLVM, which every new database gets."""
