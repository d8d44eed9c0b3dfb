# The interpreter runs these: the chains are long, and would keep LLVM busy for longer than they take to interpret.
tombola_add_ops(stage_chains SHARED SOURCES chains.lua TARGETS checked)
tombola_add_python_test(stages.published test_published.py torch transformers)
set_property(TEST stages.published APPEND PROPERTY ENVIRONMENT TOMBOLA_CPU=checked)
