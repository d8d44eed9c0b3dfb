/* Compares the runtime's own declarations of the driver with the toolkit's cuda.h. The file is compiled once
 * with each, as they define the same names. */
#ifdef WITH_TOOLKIT
#include <cuda.h>
#include <cudaTypedefs.h>
/* The toolkit has moved on to a form that drivers for CUDA 12.0 lack. */
extern __typeof__(*(PFN_cuStreamGetCaptureInfo_v11030)0) cuStreamGetCaptureInfo_v2;
#define FACTS toolkit_facts
#else
#include "cuda_types.h"
#define FACTS own_facts
#endif
#include "support.h"

#include <stddef.h>

typedef struct fact {
  const char *name;
  long long value;
} fact;

#define FACT(expression) {#expression, (long long)(expression)}
#define FIELD(type, field) FACT(offsetof(type, field)), FACT(sizeof((type *)0)->field)

const fact FACTS[] = {
    FACT(CUDA_SUCCESS),
    FACT(CUDA_ERROR_OUT_OF_MEMORY),
    FACT(CUDA_ERROR_UNSUPPORTED_PTX_VERSION),
    FACT(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
    FACT(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
    FACT(CU_STREAM_NON_BLOCKING),
    FACT(CU_EVENT_DISABLE_TIMING),
    FACT(CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
    FACT(CU_GRAPH_USER_OBJECT_MOVE),
    FACT(CU_STREAM_CAPTURE_STATUS_NONE),
    FACT(CU_STREAM_CAPTURE_MODE_RELAXED),
    FACT(CU_JIT_ERROR_LOG_BUFFER),
    FACT(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES),
    FACT(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION),
    FACT(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION),
    FACT(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED),
    FACT(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
    FIELD(CUlaunchAttribute, value.clusterDim.z),
    FACT(sizeof(CUdevice)),
    FACT(sizeof(CUdeviceptr)),
    FACT(sizeof(CUresult)),
    FACT(sizeof(CUjit_option)),
    FACT(sizeof(CUstreamCaptureMode)),
    FACT(sizeof(CUstreamCaptureStatus)),
    FACT(sizeof(CUlaunchAttribute)),
    FACT(sizeof(CUlaunchConfig)),
    FIELD(CUlaunchAttribute, id),
    FIELD(CUlaunchAttribute, value.programmaticStreamSerializationAllowed),
    FIELD(CUlaunchConfig, gridDimX),
    FIELD(CUlaunchConfig, gridDimZ),
    FIELD(CUlaunchConfig, blockDimX),
    FIELD(CUlaunchConfig, blockDimZ),
    FIELD(CUlaunchConfig, sharedMemBytes),
    FIELD(CUlaunchConfig, hStream),
    FIELD(CUlaunchConfig, attrs),
    FIELD(CUlaunchConfig, numAttrs),
};

#ifdef WITH_TOOLKIT
extern const fact own_facts[];

TEST_ONCE(constants_and_layouts_match) {
  for (size_t index = 0; index < COUNT_OF(toolkit_facts); index++)
    ck_assert_msg(own_facts[index].value == toolkit_facts[index].value, "%s differs", own_facts[index].name);
}

/* cuda.h renames a function to its current symbol with a macro. */
#define TEXT(name) #name
TEST_ONCE(functions_have_the_same_symbols_and_types) {
#define DRIVER_FUNCTION(name, suffix, parameters)                                                            \
  ck_assert_str_eq(#name #suffix, TEXT(name));                                                               \
  ck_assert_msg(__builtin_types_compatible_p(__typeof__(name), CUresult parameters),                         \
                #name " has another type");
#include "cuda_driver.def"
}
#endif
