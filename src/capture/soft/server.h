#pragma once

#include <thread>

#include "capture/soft/ring_reader.h"
#include "capture/soft/translations.h"

namespace hwtrace::capture::soft {

// The recorder's thread for one thread of the target: it drains the ring and answers requests.
class Server {
 public:
  struct Links {
    Context context;
    Process& process;
    Translations& translations;
    ThreadTrace& trace;
    RingReader& reader;
    std::function<void()> request_stop;  // makes the tracer step the thread
    bool keeps_buffer_fresh = false;     // for snapshots that another thread triggers
  };

  explicit Server(Links links);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // While this is held the server does nothing, and the reader and the trace are the caller's.
  std::unique_lock<std::mutex> pause();
  // These need that lock.
  void set_serving(bool serving);
  bool wants_step() const { return wants_step_; }
  // Tells the mirror of the thread's last system call, if it may have changed code.
  void note_mappings(const Registers& registers);

 private:
  void run();
  bool wait_for_bell(std::uint32_t rung);
  bool serve();
  std::optional<Offset> find_resumption(unsigned reason);
  std::optional<Offset> abort_critical_section(Address pc, Mode mode);
  void answer();
  void adapt_spinning(bool thread_slept);

  Links links_;
  bool may_spin_;
  unsigned wasted_spins_ = 0;
  unsigned answers_without_spinning_ = 0;
  std::mutex mutex_;
  std::atomic<unsigned> pausers_ = 0;
  bool serving_ = false;
  bool wants_step_ = false;
  bool quits_ = false;
  std::thread thread_;
};

}  // namespace hwtrace::capture::soft
