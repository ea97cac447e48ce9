#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tutti::bootstrap {

/// What started this process, and the variables in which it says where that stands.
struct Launcher {
  enum class Kind : std::uint8_t {
    torch,
    open_mpi,
    mpich,
    slurm,
    other,  ///< A launcher that gives ranks, but no way to find rank 0.
  };

  /// Whether the variables give just this place, and not one of a job whose ranks the program numbered itself.
  [[nodiscard]] bool gives(int rank, int size) const;
  /// Whether the launcher says that all its `size` ranks are on this host.
  [[nodiscard]] bool is_on_one_host(int size) const;
  /// What the launcher's ranks have in common with no other job running on this host. Empty if it gives nothing.
  [[nodiscard]] std::string job_id() const;
  /// The launcher's name for messages, as in "Open MPI".
  [[nodiscard]] std::string name() const;

  Kind kind;
  const char* title;
  const char* rank_variable;
  const char* size_variable;  ///< WORLD_SIZE if the launcher has none, so that the user can supply it.
  const char* local_rank_variable = "";
  const char* local_size_variable = "";
};

/// The innermost launcher, since one may start another. With none, it is the one whose variables a person would set.
const Launcher& find_launcher();

/// Evidence that this process may be one of several, as in "Open MPI sets OMPI_COMM_WORLD_SIZE='2'". It comes from the
/// innermost launcher, whatever RANK and WORLD_SIZE say. Empty if there is none.
std::string find_sign_of_launcher();

/// Evidence from a variable that gives no place by itself, such as LOCAL_RANK. Empty if there is none.
std::string find_stray_sign();

/// Whether this process may have come from a command typed into the shell of `srun --pty`, which no other task of the
/// step runs.
bool may_be_typed_into_slurm_step();

/// The first name in one of Slurm's lists of nodes: "gpu07" in "gpu[07-09,12],cpu1". Empty if it is malformed.
std::string first_node_in(std::string_view list);

/// A port that depends only on Slurm's job and step, if those are set.
std::optional<std::uint16_t> port_of_slurm_step();

}  // namespace tutti::bootstrap
