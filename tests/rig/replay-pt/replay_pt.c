// SPDX-License-Identifier: GPL-2.0 OR MIT
//
// A stand-in for Intel PT hardware, for test guests only. It registers the PMU `intel_pt`. What a
// thread writes to /dev/replay-pt goes through the kernel's own AUX ring code to the event that
// traces the thread at that moment. With no such event the bytes vanish, as an untraced run does.

#include <linux/delay.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#define FILTER_COUNT 2
#define PT_BIT BIT(0)
#define BRANCH_BIT BIT(13)
#define SUPPORTED_CONFIG 0x0f7bfe23ULL
#define MTC_PERIODS 0x249
#define CYCLE_THRESHOLDS 0x3fff
#define PSB_PERIODS 0x3f

static bool lossless = true;
module_param(lossless, bool, 0644);
MODULE_PARM_DESC(lossless,
                 "Y: a full ring makes the writer wait. N: it truncates, as hardware does");

static unsigned long long last_config;
module_param(last_config, ullong, 0444);
MODULE_PARM_DESC(last_config, "attr.config of the event that was started last");

static char last_filters[128];
module_param_string(last_filters, last_filters, sizeof(last_filters), 0444);
MODULE_PARM_DESC(last_filters, "its address filters, each as ACTION START SIZE;");

struct ring {
  void** pages;
  unsigned long size;
  bool overwrite;
};

struct output {
  struct perf_output_handle handle;
  struct perf_event* event;  // scheduled in on this CPU
  struct ring* ring;         // set between the handle's begin and end
  unsigned long written;     // since the handle's begin
};

static DEFINE_PER_CPU(struct output, outputs);
static struct pmu replay_pmu;

static void begin_output(struct output* out) {
  out->ring = perf_aux_output_begin(&out->handle, out->event);
  out->written = 0;
  out->event->hw.state = out->ring ? 0 : PERF_HES_STOPPED;
}

static void end_output(struct output* out) {
  struct ring* ring = out->ring;

  if (!ring) return;
  out->ring = NULL;
  if (ring->overwrite) {
    // The real driver counts no laps: it gives an offset within the ring, and the ring's size.
    out->handle.head = (out->handle.head + out->written) & (ring->size - 1);
    out->written = ring->size;
  }
  perf_aux_output_end(&out->handle, out->written);
}

static void copy_to_ring(struct output* out, const u8* bytes, size_t size) {
  while (size > 0) {
    unsigned long at = (out->handle.head + out->written) & (out->ring->size - 1);
    size_t part = min(size, PAGE_SIZE - offset_in_page(at));

    memcpy(out->ring->pages[at >> PAGE_SHIFT] + offset_in_page(at), bytes, part);
    out->written += part;
    bytes += part;
    size -= part;
  }
}

// Returns how many bytes are dealt with. Interrupts are off.
static size_t emit(const u8* bytes, size_t size) {
  struct output* out = this_cpu_ptr(&outputs);
  size_t part;

  if (!out->ring) return size;
  if (out->ring->overwrite) {
    copy_to_ring(out, bytes, size);
    return size;
  }
  // Readers pad each part to 8 bytes, so only whole words may end inside a packet. One byte stays
  // free, since the kernel disables an event that begins with a full ring.
  part = min(size, round_down(out->handle.size - out->written - 1, 8));
  copy_to_ring(out, bytes, part);
  if (part < size && !lossless) {
    perf_aux_output_flag(&out->handle, PERF_AUX_FLAG_TRUNCATED);
    end_output(out);
    out->event->hw.state = PERF_HES_STOPPED;
    return size;
  }
  if (part < size || out->handle.head + out->written >= out->handle.wakeup) {
    end_output(out);
    begin_output(out);
  }
  return part;
}

static ssize_t device_write(struct file* file, const char __user* from, size_t size, loff_t* at) {
  u8 bytes[512];
  size_t done = 0;

  while (done < size) {
    size_t part = min(size - done, sizeof(bytes));

    if (copy_from_user(bytes, from + done, part)) return -EFAULT;
    local_irq_disable();
    part = emit(bytes, part);
    local_irq_enable();
    done += part;
    if (part == 0 && msleep_interruptible(1)) return done ? done : -ERESTARTSYS;
  }
  return size;
}

static void note_settings(struct perf_event* event) {
  struct perf_addr_filter* filter;
  struct perf_addr_filter_range* range = event->addr_filter_ranges;
  int length = 0;

  last_config = event->attr.config;
  last_filters[0] = '\0';
  list_for_each_entry(filter, &perf_event_addr_filters(event)->list, entry) {
    length += scnprintf(last_filters + length, sizeof(last_filters) - length, "%s %lx %lx;",
                        filter->action == PERF_ADDR_FILTER_ACTION_FILTER ? "filter" : "stop",
                        range->start, range->size);
    range++;
  }
}

static void event_start(struct perf_event* event, int flags) {
  struct output* out = this_cpu_ptr(&outputs);

  if (out->ring) return;
  note_settings(event);
  begin_output(out);
  if (out->ring) event->attach_state |= PERF_ATTACH_ITRACE;  // the kernel has written ITRACE_START
}

static void event_stop(struct perf_event* event, int flags) {
  end_output(this_cpu_ptr(&outputs));
  event->hw.state = PERF_HES_STOPPED;
}

static int event_add(struct perf_event* event, int flags) {
  struct output* out = this_cpu_ptr(&outputs);

  if (out->event) return -EBUSY;
  out->event = event;
  event->hw.state = PERF_HES_STOPPED;
  if (!(flags & PERF_EF_START)) return 0;
  event_start(event, 0);
  if (out->ring) return 0;
  out->event = NULL;
  return -EINVAL;
}

static void event_del(struct perf_event* event, int flags) {
  event_stop(event, PERF_EF_UPDATE);
  this_cpu_ptr(&outputs)->event = NULL;
}

static void event_read(struct perf_event* event) {}

static bool allows(unsigned long bitmap, u64 config, int shift) {
  return bitmap & BIT((config >> shift) & 15);
}

static int event_init(struct perf_event* event) {
  u64 config = event->attr.config;

  if (event->attr.type != replay_pmu.type) return -ENOENT;
  if ((config & ~SUPPORTED_CONFIG) || ((config & BRANCH_BIT) && !(config & PT_BIT))) return -EINVAL;
  if (!allows(MTC_PERIODS, config, 14) || !allows(CYCLE_THRESHOLDS, config, 19) ||
      !allows(PSB_PERIODS, config, 24)) {
    return -EINVAL;
  }
  return 0;
}

static void* setup_ring(struct perf_event* event, void** pages, int count, bool overwrite) {
  struct ring* ring = kmalloc(sizeof(*ring), GFP_KERNEL);

  if (ring) *ring = (struct ring){pages, (unsigned long)count << PAGE_SHIFT, overwrite};
  return ring;
}

static void free_ring(void* ring) { kfree(ring); }

static int validate_filters(struct list_head* filters) {
  struct perf_addr_filter* filter;
  int count = 0;

  list_for_each_entry(filter, filters, entry) {
    if (!filter->size || filter->action == PERF_ADDR_FILTER_ACTION_START) return -EOPNOTSUPP;
    if (++count > FILTER_COUNT) return -EOPNOTSUPP;
  }
  return 0;
}

static void sync_filters(struct perf_event* event) {}

static ssize_t show_text(struct device* device, struct device_attribute* attribute, char* page) {
  return sysfs_emit(page, "%s\n",
                    (char*)container_of(attribute, struct dev_ext_attribute, attr)->var);
}

#define TEXT_FILE(name, text) \
  (&((struct dev_ext_attribute){__ATTR(name, 0444, show_text, NULL), text}).attr.attr)

static struct attribute* formats[] = {TEXT_FILE(pt, "config:0"),
                                      TEXT_FILE(cyc, "config:1"),
                                      TEXT_FILE(pwr_evt, "config:4"),
                                      TEXT_FILE(fup_on_ptw, "config:5"),
                                      TEXT_FILE(mtc, "config:9"),
                                      TEXT_FILE(tsc, "config:10"),
                                      TEXT_FILE(noretcomp, "config:11"),
                                      TEXT_FILE(ptw, "config:12"),
                                      TEXT_FILE(branch, "config:13"),
                                      TEXT_FILE(mtc_period, "config:14-17"),
                                      TEXT_FILE(cyc_thresh, "config:19-22"),
                                      TEXT_FILE(psb_period, "config:24-27"),
                                      NULL};

static struct attribute* capabilities[] = {TEXT_FILE(max_subleaf, "1"),
                                           TEXT_FILE(cr3_filtering, "1"),
                                           TEXT_FILE(psb_cyc, "1"),
                                           TEXT_FILE(ip_filtering, "1"),
                                           TEXT_FILE(mtc, "1"),
                                           TEXT_FILE(ptwrite, "1"),
                                           TEXT_FILE(power_event_trace, "0"),
                                           TEXT_FILE(event_trace, "0"),
                                           TEXT_FILE(tnt_disable, "0"),
                                           TEXT_FILE(topa_output, "1"),
                                           TEXT_FILE(topa_multiple_entries, "1"),
                                           TEXT_FILE(single_range_output, "1"),
                                           TEXT_FILE(output_subsys, "0"),
                                           TEXT_FILE(payloads_lip, "0"),
                                           TEXT_FILE(num_address_ranges, "2"),
                                           TEXT_FILE(mtc_periods, "249"),
                                           TEXT_FILE(cycle_thresholds, "3fff"),
                                           TEXT_FILE(psb_periods, "3f"),
                                           NULL};

static struct attribute* timing[] = {TEXT_FILE(max_nonturbo_ratio, "24"),
                                     TEXT_FILE(tsc_art_ratio, "200:2"), NULL};

static const struct attribute_group* groups[] = {
    &(struct attribute_group){.name = "format", .attrs = formats},
    &(struct attribute_group){.name = "caps", .attrs = capabilities},
    &(struct attribute_group){.attrs = timing}, NULL};

static struct pmu replay_pmu = {
    .module = THIS_MODULE,
    .capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
    .attr_groups = groups,
    .task_ctx_nr = perf_sw_context,
    .event_init = event_init,
    .add = event_add,
    .del = event_del,
    .start = event_start,
    .stop = event_stop,
    .read = event_read,
    .setup_aux = setup_ring,
    .free_aux = free_ring,
    .nr_addr_filters = FILTER_COUNT,
    .addr_filters_validate = validate_filters,
    .addr_filters_sync = sync_filters,
};

static const struct file_operations device_operations = {.owner = THIS_MODULE,
                                                         .write = device_write};

static struct miscdevice device = {
    .minor = MISC_DYNAMIC_MINOR, .name = "replay-pt", .fops = &device_operations, .mode = 0666};

static int __init replay_init(void) {
  int error = misc_register(&device);

  if (error) return error;
  error = perf_pmu_register(&replay_pmu, "intel_pt", -1);
  if (error) misc_deregister(&device);
  return error;
}

module_init(replay_init);
MODULE_DESCRIPTION("Replays trace bytes through a PMU named intel_pt");
MODULE_LICENSE("Dual MIT/GPL");
