#pragma once

#include <tutti/store_backend.hpp>

#include <mutex>

#include "base/descriptor.hpp"
#include "store/backends/protocol.hpp"
#include "store/backends/table.hpp"

namespace tutti::stores {

/// A store in a file, which exists only while it has keys. A folder stands for a file in it. A file that holds
/// something else is refused, and left alone.
///
/// The file is a line that names it, then a journal. A change is added under a lock, and one that a crash cut short is
/// ignored.
class FileStore final : public StoreBackend {
 public:
  enum class Owner : std::uint8_t {
    anyone,
    this_user,  ///< Only this user's file will do: for a guessable name in a shared folder.
  };

  explicit FileStore(const std::string& path, Owner owner = Owner::anyone);

  [[nodiscard]] std::string describe() const override { return path_; }
  std::optional<std::string> get(const std::string& key, const Deadline& limit) override;
  void set(const std::string& key, const std::string& value, const Deadline& limit) override;
  std::string compare_set(const std::string& key, const std::string& expected, const std::string& desired,
                          const Deadline& limit) override;
  bool delete_key(const std::string& key, const Deadline& limit) override;
  std::int64_t add(const std::string& key, std::int64_t amount, const Deadline& limit) override;
  void append(const std::string& key, const std::string& value, const Deadline& limit) override;

 private:
  /// Changes the table, and gives the record of that, or nothing if it did not.
  using Change = std::function<std::optional<Request>(Table&)>;

  [[nodiscard]] Descriptor open(int flags) const;
  [[nodiscard]] std::string read(const Descriptor& file, std::size_t from, std::size_t bytes) const;
  [[nodiscard]] bool is_current(const Descriptor& file) const;
  void read_new_records(const Descriptor& file);
  void forget() noexcept;
  void record(const Descriptor& file, const Request& request);
  void change(int open_flags, const Change& apply, const Deadline& limit);
  [[noreturn]] void refuse() const;

  const std::string path_;
  const Owner owner_;

  std::mutex mutex_;    // Guards what has been read of the file. It is taken after the file's lock.
  std::string header_;  // Different in each file that has been at the path.
  std::size_t length_ = 0;
  Table table_;
};

}  // namespace tutti::stores
