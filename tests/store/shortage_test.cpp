// A `Store` in a process that is short of memory or of descriptors.
#include <tutti/store.hpp>

#include <asio/io_context.hpp>

#include "support/outcome.hpp"
#include "support/ranks.hpp"
#include "support/scarcity.hpp"

TEST_SUITE_BEGIN("process");

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

/// Opens a store and makes each kind of call, with no allocation of its own in between.
class Exercise {
 public:
  explicit Exercise(std::string_view form) : form_(form) {}

  void run() noexcept {
    try {
      store_ = open();
      const Async<std::vector<std::string>> awaited = store_.multi_get(std::move(awaited_keys_));
      store_.set("log", piece_).wait();
      store_.append("log", piece_).wait();
      store_.add("count", 2).wait();
      store_.with_prefix("job").barrier("end", 1).wait();
      store_.compare_set("last", "", "set").wait();
      const Exempt exempt;  // Copying a result is the caller's own allocation.
      const std::vector<std::string> values = awaited.wait();
      is_right_ = values[0].size() == 2 * piece_.size() && values[1] == "2" && values[2] == "set";
    } catch (const Error& error) {
      error_ = error;
    }
  }

  /// Returns whether the attempt succeeded.
  [[nodiscard]] bool judge() const {
    if (!error_) {
      REQUIRE(is_right_);
      return true;
    }
    const std::string outcome = outcome_of(error_);
    REQUIRE_MESSAGE(says(outcome, "exhausted {}"), outcome);
    if (store_) REQUIRE(store_.add("afterwards", 3).wait() == 3);
    return false;
  }

 private:
  Store open() {
    const StoreOptions options{.timeout = 30s};
    if (form_ == "memory") return Store::in_memory(loop_.get_executor(), options);
    if (form_ == "file") return Store::in_file(loop_.get_executor(), path_, options);
    return Store::serve(loop_.get_executor(), "127.0.0.1", 0, options).wait();
  }

  std::string_view form_;
  Scratch scratch_;
  std::string path_ = scratch_.path();
  std::string piece_ = std::string(100, 'v');
  std::vector<std::string> awaited_keys_{"log", "count", "last"};
  asio::io_context loop_;
  Store store_;
  std::optional<Error> error_;
  bool is_right_ = false;
};

TEST_CASE("each allocation of a store fails in turn") {
  for (const std::string form : {"memory", "file", "served"}) {
    CAPTURE(form);
    int failures = 0;
    bool has_happened = true;
    for (int skipped = 0; has_happened; ++skipped) {
      CAPTURE(skipped);
      Exercise exercise(form);
      refuse(Resource::memory, skipped, {});
      exercise.run();
      has_happened = stop_refusing();
      if (!exercise.judge()) ++failures;
    }
    CHECK(failures > 20);
  }
}

TEST_CASE("each descriptor of a store is refused in turn") {
  for (const std::string form : {"memory", "file", "served"}) {
    CAPTURE(form);
    int failures = 0;
    for (int spare = 0; spare <= 20; ++spare) {
      CAPTURE(spare);
      Exercise exercise(form);
      {
        const FewDescriptors few(spare);
        exercise.run();
      }
      if (!exercise.judge()) ++failures;
    }
    CHECK(failures > 0);
    CHECK(failures < 20);
  }
}

}  // namespace
}  // namespace tutti::test

TEST_SUITE_END();
