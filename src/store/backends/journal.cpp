#include "store/backends/journal.hpp"

#include "base/raise.hpp"
#include "store/backends/protocol.hpp"

namespace tutti::stores {

std::size_t replay(std::string_view journal, Table& table) {
  RequestParser parser;
  std::size_t length = 0;
  for (std::string_view rest = journal; std::optional<Request> record = parser.feed(rest);) {
    std::vector<std::string>& texts = record->fields.texts;
    switch (record->op) {
      case Op::set: table.set(texts[0], std::move(texts[1])); break;
      case Op::append: table.append(texts[0], texts[1]); break;
      case Op::delete_key: table.erase(texts[0]); break;
      default: reject("a journal has no record of kind {}", static_cast<int>(record->op));
    }
    length = journal.size() - rest.size();
  }
  return length;
}

}  // namespace tutti::stores
