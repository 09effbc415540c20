#pragma once

#include <opencsd/c_api/opencsd_c_api.h>

#include <array>
#include <deque>
#include <exception>
#include <functional>

#include "flow/etm4_screen.h"
#include "recording/recording.h"

namespace hwtrace::flow {

// OpenCSD's decoders for the units of one burst. It goes on at the next sync point after damage.
class CoreSightTree {
 public:
  using Unit = recording::TraceUnit;

  // The bytes of code that one packet can stand for.
  static constexpr std::uint64_t longest_walk = 1 << 20;

  // Set `on_packet` to list packets, or the next two to decode them. Offsets are the stream's.
  struct Client {
    std::function<void(const Unit&, std::uint64_t offset, std::string_view text)> on_packet;
    std::function<void(const Unit&, std::uint64_t offset, const ocsd_generic_trace_elem&)>
        on_element;
    std::function<std::size_t(const Unit&, Address, std::span<std::uint8_t> to)> read_code;
    std::function<void(std::uint64_t offset)> on_damage;
  };

  CoreSightTree(const recording::Stream& stream, const recording::Burst& burst,
                const Client& client);
  CoreSightTree(const CoreSightTree&) = delete;
  CoreSightTree& operator=(const CoreSightTree&) = delete;
  ~CoreSightTree();

  // Decodes about `size` more bytes. Returns false once the burst has been given whole.
  bool feed(std::size_t size);
  // Whether the code was cut off at `longest_walk`, so that the latest packet's elements are wrong.
  bool has_walked_too_far() const { return walked_ > longest_walk; }

 private:
  struct Source {
    CoreSightTree* tree = nullptr;
    const Unit* unit = nullptr;
    Etm4Screen screen;
  };

  void add_decoder(const Unit& unit);
  void forget_code();
  void prepare_for(Source& source, void* packet);
  const Unit* unit_with(std::uint8_t trace_id) const;
  ocsd_datapath_resp_t process(ocsd_datapath_op_t operation, Bytes bytes = {},
                               std::uint32_t* used = nullptr);
  // No exception may pass through OpenCSD, so one is kept until process() returns.
  template <typename Call>
  ocsd_datapath_resp_t guarded(Call call) noexcept;

  static ocsd_datapath_resp_t take_element(const void* self, ocsd_trc_index_t index,
                                           std::uint8_t trace_id,
                                           const ocsd_generic_trace_elem* element);
  static void take_packet(const void* source, ocsd_datapath_op_t operation, ocsd_trc_index_t index,
                          const void* packet, std::uint32_t size, const std::uint8_t* bytes);
  static std::uint32_t give_code(const void* self, ocsd_vaddr_t address, ocsd_mem_space_acc_t space,
                                 std::uint8_t trace_id, std::uint32_t size, std::uint8_t* to);

  const Client& client_;
  recording::Burst burst_;
  Bytes bytes_;
  std::size_t done_ = 0;
  dcd_tree_handle_t tree_ = nullptr;
  std::deque<Source> sources_;
  std::array<const Unit*, 128> units_{};  // by trace id
  const Source* speaker_ = nullptr;       // of the latest packet
  std::uint64_t walked_ = 0;
  std::exception_ptr failure_;
};

}  // namespace hwtrace::flow
