// Mistakes that must not compile. Each draws one error, in this order, which has the text of the comment on its line.
#include <tutti/functional.hpp>

struct Written {
  std::string text;
};
struct Read {
  std::string text;
};
struct Nested {
  std::string text;
};

using Floats = std::vector<float>;

// The linter takes only code that compiles.
#ifndef __clang_analyzer__
void misuse(const tutti::Group& group, Floats& writable, const Floats& constant, const std::vector<Floats>& constants) {
  group.all_reduce(constant);                          // says: drop the const
  group.recv(std::span<const float>(writable), 0);     // says: drop the const
  group.all_gather(constant, writable);                // says: drop the const
  group.all_reduce_coalesced(constants);               // says: drop the const
  group.all_reduce(Floats(4));                         // says: name it
  group.send(Floats(4), 0);                            // says: name it
  tutti::all_reduce(Floats(4), group);                 // says: name it
  group.all_gather(Floats(4), writable);               // says: name it
  group.scatter(writable, std::vector<Floats>(2), 0);  // says: name it
  group.broadcast_object("literal", 0);                // says: send a std::string
  group.gather_object("literal", 0);                   // says: send a std::string
  group.all_gather_object("literal");                  // says: send a std::string

  group.all_gather_object(Written());                               // says: specialise tutti::Codec<T>
  group.recv_object<Read>(0);                                       // says: specialise tutti::Codec<T>
  group.broadcast_object(std::map<int, std::vector<Nested>>(), 0);  // says: specialise tutti::Codec<T>
  group.send_object(std::string_view("view"), 0);                   // says: specialise tutti::Codec<T>
  group.send_object("literal", 0);                                  // says: specialise tutti::Codec<T>
}
#endif
