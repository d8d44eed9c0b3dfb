/* The contexts behind calls. A CPU call takes a free one, so threads run side by side. Each GPU has one,
 * under a lock, which lasts as long as the process because captured graphs use its kernels and workspace. XLA
 * calls from its own threads, so nothing here relies on the GIL. No CPU call waits for a lock, so a fork at
 * any moment leaves the child able to go on. */
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>

enum { KEPT_CPU_CONTEXTS = 64 };

typedef struct cpu_slot {
  atomic_bool is_taken;
  int threads; /* as its context was last told */
  tombola_context *context;
} cpu_slot;

static cpu_slot cpus[KEPT_CPU_CONTEXTS];
static atomic_int wanted_threads;

static struct {
  pthread_mutex_t lock;
  tombola_context *_Atomic context;
} gpus[MAX_DEVICES] = {[0 ... MAX_DEVICES - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};
static atomic_int wanted_overlap = -1; /* until it is set, the environment decides */

static tombola_status run_in_slot(cpu_slot *slot, context_task *task, void *data) {
  tombola_status status = slot->context ? TOMBOLA_OK : tombola_context_create_cpu(&slot->context);
  if (status == TOMBOLA_OK && slot->threads != wanted_threads)
    status = tombola_context_set_threads(slot->context, slot->threads = wanted_threads);
  return status == TOMBOLA_OK ? task(slot->context, data) : status;
}

static tombola_status run_on_cpu(context_task *task, void *data) {
  for (cpu_slot *slot = cpus; slot < cpus + KEPT_CPU_CONTEXTS; slot++)
    if (!atomic_exchange(&slot->is_taken, true)) {
      tombola_status status = run_in_slot(slot, task, data);
      atomic_store_explicit(&slot->is_taken, false, memory_order_release);
      return status;
    }
  cpu_slot spare = {0};
  tombola_status status = run_in_slot(&spare, task, data);
  tombola_context_destroy(spare.context);
  return status;
}

static tombola_status run_on_gpu(call_site site, context_task *task, void *data) {
  tombola_context *context = gpus[site.cuda_device].context;
  if (!context) {
    tombola_status status = tombola_context_create_cuda(site.cuda_device, &context);
    if (status != TOMBOLA_OK)
      return status;
    gpus[site.cuda_device].context = context;
  }
  if (wanted_overlap >= 0)
    tombola_context_set_launch_overlap(context, wanted_overlap);
  tombola_context_set_stream(context, site.stream);
  tombola_status status = task(context, data);
  return status == TOMBOLA_OK && site.must_wait ? tombola_synchronize(context) : status;
}

tombola_status run_at(call_site site, context_task *task, void *data) {
  if (site.cuda_device == ON_CPU)
    return run_on_cpu(task, data);
  pthread_mutex_lock(&gpus[site.cuda_device].lock);
  tombola_status status = run_on_gpu(site, task, data);
  pthread_mutex_unlock(&gpus[site.cuda_device].lock);
  return status;
}

bool run_without_gil(call_site site, context_task *task, void *data) {
  if (site.cuda_device < ON_CPU || site.cuda_device >= MAX_DEVICES)
    return raise_error(TOMBOLA_NO_DEVICE, "CUDA device %d is past the %d that Tombola uses", site.cuda_device,
                       MAX_DEVICES);
  PyThreadState *thread = PyEval_SaveThread();
  tombola_status status = run_at(site, task, data);
  PyEval_RestoreThread(thread);
  return succeeded(status);
}

static PyObject *set_threads(PyObject *Py_UNUSED(module), PyObject *count) {
  int threads;
  if (!PyArg_Parse(count, "i", &threads))
    return none_if(blame("set_threads"));
  tombola_context *judge;
  bool is_valid =
      succeeded(tombola_context_create_cpu(&judge)) && succeeded(tombola_context_set_threads(judge, threads));
  tombola_context_destroy(judge);
  if (is_valid)
    wanted_threads = threads;
  return none_if(is_valid);
}

static PyObject *set_launch_overlap(PyObject *Py_UNUSED(module), PyObject *allowed) {
  wanted_overlap = allowed == Py_True;
  return none_if(true);
}

/* Bit d is set once device d has been used. */
static PyObject *open_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  unsigned long long bits = 0;
  for (int device = 0; device < MAX_DEVICES; device++)
    if (gpus[device].context)
      bits |= 1ULL << device;
  return PyLong_FromUnsignedLongLong(bits);
}

static tombola_status wait_for_stream(tombola_context *context, void *Py_UNUSED(data)) {
  return tombola_synchronize(context);
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *arguments) {
  int device;
  unsigned long long stream;
  return none_if(
      PyArg_ParseTuple(arguments, "iK", &device, &stream) &&
      run_without_gil((call_site){device, (void *)(uintptr_t)stream, false}, wait_for_stream, NULL));
}

static tombola_status load_kernels(tombola_context *context, void *op) {
  return tombola_prepare(context, op);
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *capsule;
  int device;
  const tombola_operator *op;
  return none_if(PyArg_ParseTuple(arguments, "Oi", &capsule, &device) && (op = operator_in(capsule)) &&
                 run_without_gil((call_site){.cuda_device = device}, load_kernels, (void *)op));
}

static tombola_status release(tombola_context *context, void *Py_UNUSED(data)) {
  return tombola_release_workspace(context);
}

/* Of the CPU's contexts, those in use are left alone. */
static PyObject *release_workspace(PyObject *Py_UNUSED(module), PyObject *arguments) {
  int device;
  unsigned long long stream;
  if (!PyArg_ParseTuple(arguments, "iK", &device, &stream))
    return NULL;
  if (device != ON_CPU)
    return none_if(run_without_gil((call_site){device, (void *)(uintptr_t)stream, false}, release, NULL));
  for (cpu_slot *slot = cpus; slot < cpus + KEPT_CPU_CONTEXTS; slot++)
    if (!atomic_exchange(&slot->is_taken, true)) {
      if (slot->context)
        tombola_release_workspace(slot->context);
      slot->is_taken = false;
    }
  return none_if(true);
}

PyMethodDef context_functions[] = {
    {"set_threads", set_threads, METH_O, NULL},
    {"set_launch_overlap", set_launch_overlap, METH_O, NULL},
    {"open_devices", open_devices, METH_NOARGS, NULL},
    {"synchronize", synchronize, METH_VARARGS, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {"release_workspace", release_workspace, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
