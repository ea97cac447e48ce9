#pragma once

#include <tutti/export.hpp>

#include <memory>
#include <string>
#include <system_error>
#include <vector>

namespace tutti {

/// Why a call failed.
enum class errc {
  invalid_argument = 1,  ///< An argument or a setting is wrong.
  unsupported,           ///< The backend cannot do this, or the reduction is not defined for the dtype.
  mismatch,              ///< The ranks made different calls.
  timeout,               ///< The deadline passed.
  peer_lost,             ///< A rank that the call needs has died or closed the group.
  aborted,               ///< The call was stopped, here or on another rank.
  exhausted,             ///< A limit was reached: Tutti's own, or the system's memory or descriptors.
};

/// The category of every `errc`.
TUTTI_API const std::error_category& error_category() noexcept;

/// Lets an `errc` convert to a `std::error_code`, and be compared with one.
inline std::error_code make_error_code(errc code) noexcept { return {static_cast<int>(code), error_category()}; }

/// Every fault that Tutti reports. `code()` compares equal to an `errc`.
class TUTTI_API Error : public std::system_error {
 public:
  /// For a backend or a store of your own to throw. `ranks` may come in any order.
  Error(errc code, const std::string& message, std::vector<int> ranks = {});
  /// An error of the group with this name. `global_ranks` may come in any order.
  Error(errc code, const std::string& message, std::vector<int> ranks, std::string group,
        std::vector<int> global_ranks);

  /// The ranks at fault, ascending, numbered as in the group of the failed call. Empty if the fault is local.
  [[nodiscard]] const std::vector<int>& ranks() const noexcept { return details_->ranks; }
  /// The same ranks, ascending, numbered as in the world.
  [[nodiscard]] const std::vector<int>& global_ranks() const noexcept { return details_->global_ranks; }
  /// The name of the group of the failed call. Empty if the error is about no one group.
  [[nodiscard]] const std::string& group() const noexcept { return details_->group; }

  /// `what()` without the name of the code.
  [[nodiscard]] const std::string& message() const noexcept { return details_->message; }

 private:
  struct Details {
    std::string message;
    std::vector<int> ranks;
    std::string group;
    std::vector<int> global_ranks;
  };
  std::shared_ptr<const Details> details_;  // Shared, so that copying an exception cannot throw.
};

}  // namespace tutti

template <>
struct std::is_error_code_enum<tutti::errc> : std::true_type {};
