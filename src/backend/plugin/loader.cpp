#include "backend/plugin/loader.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "backend/names.hpp"
#include "backend/plugin/fabric_backend.hpp"
#include "backend/plugin/folders.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/variables.hpp"

namespace tutti::plugin {
namespace {

/// The files that may hold a plug-in, the best first. The two families of MPI are not compatible, so a program that is
/// linked with one needs that one's.
std::vector<std::string> files_for(const std::string& name) {
  if (name != mpi_backend) return {name + ".so"};
  const std::string open_mpi = "mpi-openmpi.so";
  const std::string mpich = "mpi-mpich.so";
  if (::dlsym(RTLD_DEFAULT, "MPI_Init") != nullptr)
    return {::dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world") != nullptr ? open_mpi : mpich};
  if (bootstrap::find_launcher().kind == bootstrap::Launcher::Kind::mpich || bootstrap::read_variable("PMI_FD"))
    return {mpich, open_mpi};
  return {open_mpi, mpich};
}

std::string find(const std::string& name) {
  const std::vector<std::string> files = files_for(name);
  const std::vector<std::string> places = folders();
  for (const std::string& folder : places) {
    for (const std::string& file : files) {
      std::error_code unreadable;
      const std::filesystem::path path = std::filesystem::path(folder) / file;
      if (std::filesystem::exists(path, unreadable)) return path;
    }
  }
  raise(errc::unsupported,
        "the {} backend is a plug-in, and {} is not in {}: build Tutti with -D{}=enabled, or name its folder in "
        "TUTTI_PLUGIN_PATH",
        name, files.size() == 1 ? files[0] : files[0] + " or " + files[1], joined(places), name);
}

/// Under another launcher than its own, MPI makes each process a job of one, whose sums would be wrong.
void check_launcher(const BackendJob& job, const std::string& path) {
  const bootstrap::Launcher& launcher = bootstrap::find_launcher();
  const int size = bootstrap::read_number(launcher.size_variable).value_or(job.size);
  if (size == job.size) return;
  reject(
      "{}={}, but MPI_COMM_WORLD has {}: start the job with the mpirun, or the srun --mpi, of the MPI that {} was "
      "built with",
      launcher.size_variable, size, job.size, path);
}

}  // namespace

BackendInfo load(const std::string& name, const Request& request) {
  if (!is_plugin(name)) reject("there is no plug-in named '{}': the plug-ins are mpi and ucc", name);
  const std::string path = find(name);
  // Open MPI's own plug-ins look for its symbols among the program's.
  void* library = ::dlopen(path.c_str(), RTLD_NOW | (name == mpi_backend ? RTLD_GLOBAL : RTLD_LOCAL));
  if (library == nullptr) raise(errc::unsupported, "the plug-in {} cannot be loaded: {}", path, ::dlerror());
  const auto entry = reinterpret_cast<decltype(&tutti_plugin_2)>(::dlsym(library, entry_name));
  if (entry == nullptr) raise(errc::unsupported, "{} is not a plug-in of this version of Tutti: build it again", path);

  Plugin plugin;
  try {
    entry(request, plugin);
  } catch (const std::invalid_argument& error) {
    reject("{}", error.what());
  } catch (const std::runtime_error& error) {
    raise(errc::unsupported, "the {} backend cannot start: {}", name, error.what());
  }
  if (plugin.job && !request.communicator) check_launcher(*plugin.job, path);
  return {.name = name,
          .create = std::bind_front(make_backend, name, plugin),
          .version = plugin.version,
          .lanes = most_lanes,
          .runs_scans = true,
          .reduces_structs = true,
          .job = plugin.job};
}

}  // namespace tutti::plugin
