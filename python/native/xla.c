/* Runs operators for XLA, through its foreign function interface. One handler serves them all: tombola/jax.py
 * gives each call one attribute, an array of 64-bit words.
 *
 *   | the operator's key | kind, value | kind, value | ...        a pair for each argument
 *
 * A pair is a tombola_value, but a tensor's value is the number of its buffer: the operands, then the
 * results. The key is a hash and not an address, since JAX may keep compiled programs on disk. */
#include "native.h"

#include <stdatomic.h>
#include <xla/c_api.h>

typedef struct known_operator {
  struct known_operator *next;
  uint64_t key;
  const tombola_operator *op;
} known_operator;

static known_operator *_Atomic known;

typedef struct xla_call {
  const tombola_operator *op;
  tombola_value fields[TOMBOLA_MAX_ARGUMENTS];
  DLTensor tensors[TOMBOLA_MAX_ARGUMENTS];
} xla_call;

static XLA_FFI_Error *fail(const XLA_FFI_CallFrame *frame, XLA_FFI_Error_Code code, const char *message) {
  return frame->api->XLA_FFI_Error_Create(
      &(XLA_FFI_Error_Create_Args){XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, code});
}

/* Any other type gets 0 bits, which the runtime refuses. */
static DLDataType dlpack_type(XLA_FFI_DataType type) {
  static const DLDataType types[] = {
      [XLA_FFI_DataType_PRED] = {kDLBool, 8, 1},
      [XLA_FFI_DataType_S8] = {kDLInt, 8, 1},
      [XLA_FFI_DataType_S16] = {kDLInt, 16, 1},
      [XLA_FFI_DataType_S32] = {kDLInt, 32, 1},
      [XLA_FFI_DataType_S64] = {kDLInt, 64, 1},
      [XLA_FFI_DataType_U8] = {kDLUInt, 8, 1},
      [XLA_FFI_DataType_U16] = {kDLUInt, 16, 1},
      [XLA_FFI_DataType_U32] = {kDLUInt, 32, 1},
      [XLA_FFI_DataType_U64] = {kDLUInt, 64, 1},
      [XLA_FFI_DataType_F16] = {kDLFloat, 16, 1},
      [XLA_FFI_DataType_F32] = {kDLFloat, 32, 1},
      [XLA_FFI_DataType_F64] = {kDLFloat, 64, 1},
      [XLA_FFI_DataType_BF16] = {kDLBfloat, 16, 1},
      [XLA_FFI_DataType_F8E4M3FN] = {kDLFloat8_e4m3fn, 8, 1},
      [XLA_FFI_DataType_F8E5M2] = {kDLFloat8_e5m2, 8, 1},
  };
  return (size_t)type < sizeof types / sizeof *types ? types[type] : (DLDataType){0};
}

static void fill_field(xla_call *call, uint64_t index, const uint64_t pair[2], const XLA_FFI_CallFrame *frame,
                       DLDevice device) {
  const tombola_argument *argument = &call->op->arguments[index];
  void *field = (char *)call->fields + argument->offset;
  if (pair[0] != TOMBOLA_TENSOR) {
    if (pair[0] != TOMBOLA_ABSENT)
      memcpy(field, pair, sizeof(tombola_value));
    return;
  }
  int64_t result = (int64_t)pair[1] - frame->args.size;
  const XLA_FFI_Buffer *buffer = result < 0 ? frame->args.args[pair[1]] : frame->rets.rets[result];
  DLTensor *tensor = &call->tensors[index];
  *tensor =
      (DLTensor){buffer->data, device, (int)buffer->rank, dlpack_type(buffer->dtype), buffer->dims, NULL, 0};
  /* JAX has no 64-bit integers by default, so a generator's three words travel as six halves. */
  static int64_t three = 3;
  if (index > 0 && argument[-1].kind == TOMBOLA_ARGUMENT_GENERATOR && buffer->dtype == XLA_FFI_DataType_U32 &&
      buffer->rank == 1 && buffer->dims[0] == 6)
    *tensor = (DLTensor){buffer->data, device, 1, {kDLUInt, 64, 1}, &three, NULL, 0};
  if (argument->kind == TOMBOLA_ARGUMENT_PER_ROW)
    *(tombola_value *)field = tombola_per_row(tensor);
  else
    *(const DLTensor **)field = tensor;
}

static tombola_status run_call(tombola_context *context, void *data) {
  const xla_call *call = data;
  return tombola_call(context, call->op, call->fields, call->op->arguments_size);
}

static XLA_FFI_Error *execute(const XLA_FFI_CallFrame *frame, call_site site) {
  const XLA_FFI_Array *attribute = frame->attrs.size == 1 ? frame->attrs.attrs[0] : NULL;
  if (!attribute || frame->attrs.types[0] != XLA_FFI_AttrType_ARRAY || !attribute->size)
    return fail(frame, XLA_FFI_Error_Code_INVALID_ARGUMENT, "this call was not made by tombola.jax");
  const uint64_t *words = attribute->data;
  const known_operator *found = known;
  while (found && found->key != words[0])
    found = found->next;
  if (!found || attribute->size != 1 + 2 * found->op->argument_count)
    return fail(frame, XLA_FFI_Error_Code_NOT_FOUND,
                "the program calls an operator that tombola.jax has not loaded");

  xla_call call;
  call.op = found->op;
  memset(call.fields, 0, call.op->arguments_size);
  DLDevice device =
      site.cuda_device == ON_CPU ? (DLDevice){kDLCPU, 0} : (DLDevice){kDLCUDA, site.cuda_device};
  for (uint64_t index = 0; index < call.op->argument_count; index++)
    fill_field(&call, index, words + 1 + 2 * index, frame, device);
  tombola_status status = run_at(site, run_call, &call);
  if (status == TOMBOLA_OK)
    return NULL;
  return fail(frame,
              status <= TOMBOLA_BAD_DATA        ? XLA_FFI_Error_Code_INVALID_ARGUMENT
              : status == TOMBOLA_OUT_OF_MEMORY ? XLA_FFI_Error_Code_RESOURCE_EXHAUSTED
                                                : XLA_FFI_Error_Code_INTERNAL,
              tombola_error_message());
}

/* XLA first calls a handler to ask which version of the interface it speaks. */
static bool answer_version_query(const XLA_FFI_CallFrame *frame) {
  if (!frame->extension_start || frame->extension_start->type != XLA_FFI_Extension_Metadata)
    return false;
  XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
  metadata->api_version =
      (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
  metadata->traits = 0;
  return true;
}

static XLA_FFI_Error *on_cpu(XLA_FFI_CallFrame *frame) {
  return answer_version_query(frame) ? NULL : execute(frame, (call_site){.cuda_device = ON_CPU});
}

static XLA_FFI_Error *on_gpu(XLA_FFI_CallFrame *frame) {
  if (answer_version_query(frame))
    return NULL;
  XLA_FFI_Stream_Get_Args stream = {XLA_FFI_Stream_Get_Args_STRUCT_SIZE, .ctx = frame->ctx};
  XLA_FFI_DeviceOrdinal_Get_Args device = {XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, .ctx = frame->ctx};
  XLA_FFI_Error *error = frame->api->XLA_FFI_Stream_Get(&stream);
  if (error || (error = frame->api->XLA_FFI_DeviceOrdinal_Get(&device)))
    return error;
  if (device.device_ordinal >= MAX_DEVICES)
    return fail(frame, XLA_FFI_Error_Code_OUT_OF_RANGE, "this CUDA device is past those that Tombola uses");
  return execute(frame, (call_site){device.device_ordinal, stream.stream, false});
}

static PyObject *xla_handler(PyObject *Py_UNUSED(module), PyObject *for_gpu) {
  return PyCapsule_New((void *)(for_gpu == Py_True ? on_gpu : on_cpu), NULL, NULL);
}

/* The GIL keeps writers apart, and an entry is complete before handlers can see it. */
static PyObject *offer_to_xla(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *capsule;
  unsigned long long key;
  const tombola_operator *op;
  if (!PyArg_ParseTuple(arguments, "OK", &capsule, &key) || !(op = operator_in(capsule)))
    return NULL;
  known_operator *entry = malloc(sizeof *entry);
  if (!entry)
    return PyErr_NoMemory();
  *entry = (known_operator){known, key, op};
  known = entry;
  return none_if(true);
}

PyMethodDef xla_functions[] = {
    {"xla_handler", xla_handler, METH_O, NULL},
    {"offer_to_xla", offer_to_xla, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
