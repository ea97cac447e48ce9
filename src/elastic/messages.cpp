#include "elastic/messages.hpp"

namespace tutti::elastic {

std::string member_list_text(const std::vector<Contact>& members) {
  ByteWriter writer;
  for (const Contact& member : members) member.write(writer);
  return writer.bytes();
}

std::vector<Contact> parse_member_list(std::string_view text) {
  const std::size_t entry_bytes = member_list_text({Contact()}).size();
  if (text.size() % entry_bytes != 0 || text.size() > entry_bytes * max_listed_members) return {};
  std::vector<Contact> members;
  for (ByteReader reader(text); !reader.is_at_end();) members.push_back(Contact::read(reader));
  return members;
}

Application Application::read(ByteReader& reader) {
  return {.rank = reader.value<int>(), .contact = Contact::read(reader)};
}

ByteWriter& Application::write(ByteWriter& writer) const { return contact.write(writer.value(rank)); }

Invitation Invitation::read(ByteReader& reader) {
  Invitation read{.root = Contact::read(reader),
                  .rank = reader.value<int>(),
                  .place = reader.value<int>(),
                  .local_ranks = reader.values<int>(),
                  .first_size = reader.value<int>(),
                  .is_local = reader.flag()};
  if (std::ssize(read.local_ranks) > bootstrap::max_world_size || read.rank < 0 ||
      read.rank >= std::ssize(read.local_ranks)) {
    raise(errc::mismatch, "a member's invitation names rank {} of {}", read.rank, read.local_ranks.size());
  }
  return read;
}

ByteWriter& Invitation::write(ByteWriter& writer) const {
  return root.write(writer).value(rank).value(place).values(local_ranks).value(first_size).flag(is_local);
}

}  // namespace tutti::elastic
