/* The extension module tombola._native, which keeps a call's own cost low. It uses Python's stable ABI, so
 * one build serves Python 3.9 and later. Functions that return bool or a pointer have set an exception on
 * failure. */
#ifndef TOMBOLA_NATIVE_H
#define TOMBOLA_NATIVE_H

#define Py_LIMITED_API 0x03090000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <tombola/abi.h>

/* module.c */
extern PyObject *generator_type;
/* Raises tombola.Error, and returns false. The format is PyUnicode_FromFormat's. */
bool raise_error(tombola_status status, const char *format, ...);
bool succeeded(tombola_status status);
/* Replaces the pending exception by tombola.Error, keeping its text after the formatted one. */
bool blame(const char *format, ...);

/* arrays.c */
typedef struct array {
  PyObject *object;  /* borrowed */
  PyObject *adapter; /* borrowed; see _arrays.py */
  PyObject *capsule;
  const DLTensor *tensor; /* in the capsule, or `described` */
  DLTensor described;
  const char *name;
  bool written;
} array;

/* The arrays of one call, and where it runs. */
typedef struct array_set {
  const char *caller;
  int count;
  int cuda_device; /* -1 for the CPU */
  bool device_is_settled;
  void *stream;
  bool must_wait; /* no library's own stream orders the call, so it must end before returning */
  array arrays[TOMBOLA_MAX_ARGUMENTS];
} array_set;

bool import_adapters(void);
/* Borrowed. None if the object is not an array. */
PyObject *find_adapter(PyObject *object);
bool add_array(array_set *set, PyObject *object, const char *name, bool written);
/* `stream` is the caller's choice, or null. */
bool export_arrays(array_set *set, PyObject *stream);
void release_arrays(array_set *set);

/* contexts.c */
typedef tombola_status context_task(tombola_context *context, void *data);
/* Runs the task without the GIL, holding `lock` if there is one. */
bool run_in_context(const array_set *place, PyThread_type_lock lock, context_task *task, void *data);
PyObject *set_threads(PyObject *module, PyObject *count);
PyObject *open_devices(PyObject *module, PyObject *nothing);
PyObject *synchronize(PyObject *module, PyObject *arguments);

/* generator.c */
typedef struct generator_object {
  PyObject base;
  tombola_generator value;
  PyThread_type_lock lock;
} generator_object;

extern PyType_Spec generator_spec;
extern generator_object *default_generator;

/* operator.c */
extern PyType_Spec operator_spec;

static inline PyObject *none_if(bool success) {
  if (!success)
    return NULL;
  Py_IncRef(Py_None);
  return Py_None;
}

#endif
