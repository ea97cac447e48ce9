#include "interpreter.hpp"

#include <torch/csrc/Exceptions.h>

#include <algorithm>
#include <array>
#include <unordered_map>

namespace tutti::pytorch {
namespace {

namespace py = pybind11;

constexpr std::chrono::duration<double> time_between_signal_checks = std::chrono::milliseconds(50);

/// Python's files that stand between a script and PyTorch, in its context managers and its deprecated functions.
constexpr std::array wrapper_files{"/contextlib.py", "/typing_extensions.py", "/warnings.py", "/_py_warnings.py"};

bool runs_python() noexcept { return Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr; }

/// The names of the files that calls have been made from. It needs the GIL.
class SourceFiles {
 public:
  /// It is never destroyed, since a `CallSite` must last as long as its world.
  static SourceFiles& instance() {
    static auto* files = new SourceFiles();
    return *files;
  }

  /// Null for a file of PyTorch's, or one of `wrapper_files`.
  const char* name_of(PyObject* file) {
    const auto path = py::reinterpret_borrow<py::object>(file);
    auto known = names_.find(path);
    if (known == names_.end()) {
      const auto bytes = py::reinterpret_steal<py::bytes>(PyUnicode_AsEncodedString(file, "utf-8", "backslashreplace"));
      if (!bytes) throw py::error_already_set();
      known = names_.emplace(path, bytes).first;
    }
    const std::string& name = known->second;
    const auto is_it = [&](std::string_view wrapper) { return name.ends_with(wrapper); };
    return name.starts_with(torch_folder) || std::ranges::any_of(wrapper_files, is_it) ? nullptr : name.c_str();
  }

  std::string torch_folder;

 private:
  // By value, since code that is compiled again and again has a new string each time.
  struct Hash {
    std::size_t operator()(const py::object& path) const { return py::hash(path); }
  };
  struct Equal {
    bool operator()(const py::object& a, const py::object& b) const { return a.is(b) || a.equal(b); }
  };

  std::unordered_map<py::object, std::string, Hash, Equal> names_;
};

/// Holds the GIL. pybind11's guard would need pybind11's internals to match those that PyTorch was built with.
class Gil {
 public:
  Gil() noexcept : state_(PyGILState_Ensure()) {}
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;
  ~Gil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

void run_signal_handlers() {
  if (!runs_python()) return;
  const Gil gil;
  if (PyErr_CheckSignals() == 0) return;
  python_error raised;
  raised.persist();
  throw std::move(raised);
}

}  // namespace

void set_torch_folder(const std::string& folder) {
  const Gil gil;
  SourceFiles::instance().torch_folder = folder + "/";
}

CallSite python_call_site() {
  constexpr CallSite unknown("PyTorch", 0);
  if (!runs_python()) return unknown;
  const Gil gil;
  const auto own = [](auto* object) { return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(object)); };
  for (py::object held = own(PyThreadState_GetFrame(PyThreadState_Get())); held;) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const py::object code = own(PyFrame_GetCode(frame));
    const char* file = SourceFiles::instance().name_of(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename);
    if (file != nullptr) return {file, PyFrame_GetLineNumber(frame)};
    held = own(PyFrame_GetBack(frame));
  }
  return unknown;
}

bool wait_interruptibly(const Work& work, std::chrono::duration<double> limit) {
  if (work.is_done()) return true;
  const auto start = std::chrono::steady_clock::now();
  for (auto left = limit; !work.wait_for(std::min(left, time_between_signal_checks));) {
    run_signal_handlers();
    left = limit - (std::chrono::steady_clock::now() - start);
    if (left.count() <= 0) return work.is_done();
  }
  return true;
}

}  // namespace tutti::pytorch
