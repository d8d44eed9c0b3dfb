/* Raises tombola.Error. */
#include "native.h"

static PyObject *error_type;

bool import_error(void) {
  PyObject *errors = PyImport_ImportModule("tombola._errors");
  error_type = errors ? PyObject_GetAttrString(errors, "Error") : NULL;
  Py_XDECREF(errors);
  return error_type;
}

static void raise_message(tombola_status status, PyObject *message) {
  PyObject *error = message ? PyObject_CallFunction(error_type, "Ni", message, (int)status) : NULL;
  if (error)
    PyErr_SetObject(error_type, error);
  Py_XDECREF(error);
}

bool raise_error(tombola_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  raise_message(status, PyUnicode_FromFormatV(format, values));
  va_end(values);
  return false;
}

bool succeeded(tombola_status status) {
  return status == TOMBOLA_OK || raise_error(status, "%s", tombola_error_message());
}

bool blame(const char *format, ...) {
  if (!PyErr_ExceptionMatches(PyExc_Exception))
    return false;
  PyObject *type, *cause, *traceback;
  PyErr_Fetch(&type, &cause, &traceback);
  PyErr_NormalizeException(&type, &cause, &traceback);
  va_list values;
  va_start(values, format);
  PyObject *subject = PyUnicode_FromFormatV(format, values);
  va_end(values);
  if (subject)
    raise_error(TOMBOLA_BAD_ARGUMENT, "%U: %S", subject, cause);
  Py_XDECREF(subject);
  Py_XDECREF(type);
  Py_XDECREF(cause);
  Py_XDECREF(traceback);
  return false;
}
