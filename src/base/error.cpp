#include <tutti/error.hpp>

#include <algorithm>
#include <new>
#include <stdexcept>

#include "base/error_context.hpp"
#include "base/shortage.hpp"

namespace tutti {
namespace {

class Category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "tutti"; }

  [[nodiscard]] std::string message(int code) const override {
    switch (static_cast<errc>(code)) {
      case errc::invalid_argument: return "invalid_argument";
      case errc::unsupported: return "unsupported";
      case errc::mismatch: return "mismatch";
      case errc::timeout: return "timeout";
      case errc::peer_lost: return "peer_lost";
      case errc::aborted: return "aborted";
      case errc::exhausted: return "exhausted";
    }
    return "unknown";
  }
};

std::vector<int> ascending(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  return ranks;
}

}  // namespace

const std::error_category& error_category() noexcept {
  static const Category category;
  return category;
}

Error::Error(errc code, const std::string& message, std::vector<int> ranks) : Error(code, message, ranks, {}, ranks) {}

Error::Error(errc code, const std::string& message, std::vector<int> ranks, std::string group,
             std::vector<int> global_ranks)
    : std::system_error(make_error_code(code), message),
      details_(std::make_shared<const Details>(Details{.message = message,
                                                       .ranks = ascending(std::move(ranks)),
                                                       .group = std::move(group),
                                                       .global_ranks = ascending(std::move(global_ranks))})) {}

Error caught_error() noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::length_error& error) {
    return {errc::exhausted, error.what()};
  } catch (const std::exception& error) {
    return {errc::aborted, error.what()};
  } catch (...) {
    return {errc::aborted, "an exception that is not a std::exception"};
  }
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

}  // namespace tutti
