// With TUTTI_WARN_UNAWAITED, each line with a comment draws one warning, which has its text. No other line does.
#include <tutti/tutti.hpp>

[[maybe_unused]] static asio::awaitable<void> forget(tutti::Group group, tutti::Store store, tutti::DeviceMesh mesh,
                                                     tutti::DistTensor spread) {
  std::vector<float> x(4);
  group.all_reduce(x);                       // says: co_await it
  group.recv(x, 0);                          // says: co_await it
  group.all_gather_object(1);                // says: co_await it
  tutti::all_reduce(x, group);               // says: co_await it
  tutti::all_reduce_coalesced(x, group);     // says: co_await it
  store.set("key", "value");                 // says: co_await it
  tutti::mesh_broadcast(x, mesh);            // says: co_await it
  spread.full_tensor();                      // says: co_await it
  spread.redistribute(tutti::Placements());  // says: co_await it

  co_await group.all_reduce(x);
  co_await group.recv(x, 0);
  co_await tutti::all_reduce(x, group);
  co_await spread.redistribute(tutti::Placements());
  group.barrier().wait();
  group.barrier().detach();
  static_cast<void>(group.barrier());
  tutti::Batch batch = group.batch();
  static_cast<void>(batch.all_reduce(x));
  co_await batch.submit();
}
