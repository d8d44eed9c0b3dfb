/* What a host compiled against version 0.1's <tombola/tombola.h> has built in: sizes, offsets, numbers and
 * functions. This file stops compiling, or linking, if one of them changes. */
#include <assert.h>
#include <tombola/abi.h>

#define IS(fact, number) static_assert((fact) == (number), #fact " is " #number " in compiled hosts")

IS(sizeof(tombola_value), 16);
IS(offsetof(tombola_value, kind), 0);
IS(offsetof(tombola_value, as), 8);
IS(sizeof(tombola_generator), 24);
IS(offsetof(tombola_generator, seed), 0);
IS(offsetof(tombola_generator, stream), 8);
IS(offsetof(tombola_generator, offset), 16);
IS(sizeof(DLTensor), 48);
/* The linker gives a host its own copy of each NAME_operator that it uses, of the size that it had then. */
IS(sizeof(tombola_operator), 128);
IS(sizeof(tombola_status), 4);

IS(TOMBOLA_OK, 0);
IS(TOMBOLA_BAD_ARGUMENT, 1);
IS(TOMBOLA_BAD_DATA, 2);
IS(TOMBOLA_OUT_OF_MEMORY, 3);
IS(TOMBOLA_NO_DEVICE, 4);
IS(TOMBOLA_DEVICE_ERROR, 5);
IS(TOMBOLA_UNSUPPORTED, 6);
IS(TOMBOLA_CHECK_FAILED, 7);

IS(TOMBOLA_ABSENT, 0);
IS(TOMBOLA_INT, 0x70b01a01);
IS(TOMBOLA_UINT, 0x70b01a02);
IS(TOMBOLA_FLOAT, 0x70b01a03);
IS(TOMBOLA_TENSOR, 0x70b01a04);

IS(TOMBOLA_I8, 1);
IS(TOMBOLA_I16, 2);
IS(TOMBOLA_I32, 3);
IS(TOMBOLA_I64, 4);
IS(TOMBOLA_U8, 5);
IS(TOMBOLA_U16, 6);
IS(TOMBOLA_U32, 7);
IS(TOMBOLA_U64, 8);
IS(TOMBOLA_F16, 9);
IS(TOMBOLA_BF16, 10);
IS(TOMBOLA_F32, 11);
IS(TOMBOLA_F64, 12);

IS(TOMBOLA_CPU_BASELINE, 0);
IS(TOMBOLA_CPU_V3, 1);
IS(TOMBOLA_CPU_V4, 2);
IS(TOMBOLA_CPU_CHECKED, 3);
IS(TOMBOLA_CPU_CHECKED_GPU, 4);

IS(TOMBOLA_GENERATOR_BYTES, 32);
IS(TOMBOLA_TORCH_GENERATOR_BYTES, 16);

/* The function must have this type, and the library must export it. */
#define HAS(result, name, ...)                                                                               \
  result (*const has_##name)(__VA_ARGS__) = _Generic(&name, result(*)(__VA_ARGS__): name)

HAS(const char *, tombola_version, void);
HAS(const char *, tombola_error_message, void);
HAS(tombola_status, tombola_context_create_cpu, tombola_context **);
HAS(tombola_status, tombola_context_create_cuda, int, tombola_context **);
HAS(tombola_status, tombola_context_adopt_cuda, void *, tombola_context **);
HAS(void, tombola_context_destroy, tombola_context *);
HAS(DLDevice, tombola_context_device, const tombola_context *);
HAS(tombola_status, tombola_context_set_cpu_level, tombola_context *, tombola_cpu_level);
HAS(tombola_cpu_level, tombola_context_cpu_level, const tombola_context *);
HAS(tombola_status, tombola_context_set_threads, tombola_context *, int);
HAS(tombola_status, tombola_context_set_pool, tombola_context *, tombola_pool_function *, void *, int);
HAS(tombola_status, tombola_context_set_stream, tombola_context *, void *);
HAS(tombola_status, tombola_synchronize, tombola_context *);
HAS(tombola_status, tombola_allocate, tombola_context *, size_t, void **);
HAS(tombola_status, tombola_free, tombola_context *, void *);
HAS(tombola_status, tombola_copy_to_device, tombola_context *, void *, const void *, size_t);
HAS(tombola_status, tombola_copy_to_host, tombola_context *, void *, const void *, size_t);
HAS(DLTensor, tombola_tensor, const tombola_context *, const void *, tombola_type, int, const int64_t *);
HAS(tombola_status, tombola_reserve_workspace, tombola_context *, size_t);
HAS(tombola_status, tombola_context_set_workspace, tombola_context *, void *, size_t);
HAS(tombola_status, tombola_release_workspace, tombola_context *);
HAS(tombola_status, tombola_generator_from_entropy, tombola_generator *);
HAS(tombola_status, tombola_generator_advance, tombola_generator *, uint64_t);
HAS(tombola_status, tombola_generator_split, tombola_generator *, tombola_generator *, size_t);
HAS(tombola_status, tombola_generator_fold, const tombola_generator *, uint64_t, tombola_generator *);
HAS(tombola_status, tombola_generator_save, const tombola_generator *, void *, size_t);
HAS(tombola_status, tombola_generator_restore, tombola_generator *, const void *, size_t);
HAS(tombola_status, tombola_generator_save_torch, const tombola_generator *, void *, size_t);
HAS(tombola_status, tombola_generator_restore_torch, tombola_generator *, const void *, size_t);
HAS(tombola_status, tombola_generator_to_tensor, tombola_context *, const tombola_generator *,
    const DLTensor *);
HAS(tombola_status, tombola_generator_from_tensor, tombola_context *, tombola_generator *, const DLTensor *);
HAS(tombola_status, tombola_context_get_generator, tombola_context *, tombola_generator *);
HAS(tombola_status, tombola_context_set_generator, tombola_context *, const tombola_generator *);
HAS(void, tombola_seed_all, uint64_t);
HAS(void, tombola_tvm_key, const uint64_t *, uint64_t *);
HAS(tombola_status, tombola_call, tombola_context *, const tombola_operator *, const void *, size_t);
HAS(tombola_status, tombola_workspace_size, tombola_context *, const tombola_operator *, const void *, size_t,
    size_t *);
HAS(tombola_status, tombola_prepare, tombola_context *, const tombola_operator *);
