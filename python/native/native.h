/* What the files of the extension module tombola._native share. The extension does the part of a call that
 * must be fast, and leaves the rest to the Python files. It uses Python's stable ABI, so one build serves
 * Python 3.9 and later. A function that returns false or null has set an exception. */
#ifndef TOMBOLA_NATIVE_H
#define TOMBOLA_NATIVE_H

#define Py_LIMITED_API 0x03090000
#include <Python.h>
#include <stdbool.h>
#include <tombola/abi.h>

/* errors.c */
bool import_error(void);
/* Raises tombola.Error, and returns false. The format is PyUnicode_FromFormat's. */
bool raise_error(tombola_status status, const char *format, ...);
bool succeeded(tombola_status status);
/* Replaces the pending exception by tombola.Error, keeping its text after the formatted one. */
bool blame(const char *format, ...);

/* contexts.c */
enum { ON_CPU = -1, MAX_DEVICES = 64 };

typedef struct call_site {
  int cuda_device; /* or ON_CPU */
  void *stream;
  bool must_wait; /* no library's own stream orders the call, so it must end before returning */
} call_site;

typedef tombola_status context_task(tombola_context *context, void *data);
/* Needs no GIL, and sets no exception. The device is below MAX_DEVICES. */
tombola_status run_at(call_site site, context_task *task, void *data);
/* The same for a caller that holds the GIL, which is released meanwhile. */
bool run_without_gil(call_site site, context_task *task, void *data);
extern PyMethodDef context_functions[];

/* arrays.c */
/* An _arrays.Adapter. It lasts as long as the process. */
typedef struct adapter {
  PyObject *export;                          /* null for a type that is not an array */
  PyObject *export_written, *current_stream; /* or null */
  /* The library's C functions that do the same as `export` and `current_stream`, faster, or null. */
  const DLPackExchangeAPI *exchange;
  bool takes_stream, is_torch;
} adapter;

typedef struct array {
  PyObject *object; /* owned */
  const adapter *adapter;
  PyObject *capsule;
  const DLTensor *tensor; /* in the capsule, or `described` */
  DLTensor described;
  const tombola_argument *argument;
} array;

/* The arrays of one call, and where it runs. */
typedef struct array_set {
  const char *caller;
  int count;
  call_site site;
  bool device_is_settled;
  array arrays[TOMBOLA_MAX_ARGUMENTS];
} array_set;

bool import_adapters(void);
const adapter *find_adapter(PyObject *object);
bool add_array(array_set *set, PyObject *object, const tombola_argument *argument);
/* `stream` is the caller's choice, or null. */
bool export_arrays(array_set *set, PyObject *stream);
void release_arrays(array_set *set);

/* autograd.c */
bool tell_autograd(const array_set *set);

/* generator.c */
typedef struct generator_object {
  PyObject base;
  tombola_generator value;
} generator_object;

extern PyType_Spec generator_spec;
extern PyObject *generator_type;

/* operator.c */
extern PyType_Spec operator_spec;
bool import_default_generator(void);

/* descriptors.c */
extern PyMethodDef descriptor_functions[];

/* xla.c */
extern PyMethodDef xla_functions[];

static inline bool is_written(const tombola_argument *argument) {
  return argument->kind == TOMBOLA_ARGUMENT_OUTPUT || argument->kind == TOMBOLA_ARGUMENT_INOUT;
}

static inline const tombola_operator *operator_in(PyObject *capsule) {
  return PyCapsule_GetPointer(capsule, "tombola_operator");
}

/* Newer headers make Py_RETURN_NONE skip the count, which older interpreters need. */
static inline PyObject *none_if(bool success) {
  if (!success)
    return NULL;
  Py_IncRef(Py_None);
  return Py_None;
}

#endif
