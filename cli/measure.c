/* `tilec bench` and `tilec tune`. The library does the timing; results go to standard output, and
 * progress to standard error. */
#include "cli/arguments.h"

#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

static const Arguments *arguments_on_gpu(Command *command, DeviceInfo *info)
{
    if (command->options.device == DEVICE_CPU)
        fail_usage(command, "bench and tune time a GPU, so --device cpu is not for them");
    int device = MAX(command->options.device, 0);
    const Arguments *arguments = collect_arguments(command);
    if (device_info(device, info, &command->error) != TILE_OK)
        FAIL(command->c, "timing needs a GPU: %s", command->error.message);
    return upload_arguments(command, arguments, device);
}

static double ratio(double a, double b)
{
    return b > 0 ? a / b : 0;
}

void bench_kernel(Command *command)
{
    DeviceInfo device;
    Benchmark result;
    const Arguments *arguments = arguments_on_gpu(command, &device);
    CALL(command, kernel_benchmark, arguments->kernel, arguments->args, arguments->count, &result);
    const char *kernel = tile_kernel_name(arguments->kernel);
    double speed = ratio(result.bytes, result.seconds), share = ratio(speed, result.copy_speed);
    if (!command->options.json) {
        printf("%s [%s] on %s\n"
               "  %.2f us, %.1f GB/s, %.1f%% of the copy ceiling (%.1f GB/s)\n"
               "  median of %d graph replays of %d launches; sets of arrays in rotation: %d\n",
               kernel, result.statics, device.name, result.seconds * 1e6, speed / 1e9, share * 100,
               result.copy_speed / 1e9, result.replays, result.launches, result.sets);
        return;
    }
    json_t *json = json_pack(
        "{s:s, s:s, s:s, s:f, s:I, s:f, s:f, s:f}", "kernel", kernel, "variant", result.statics,
        "device", device.name, "median_us", result.seconds * 1e6, "bytes", (json_int_t)result.bytes,
        "gb_per_s", speed / 1e9, "copy_gb_per_s", result.copy_speed / 1e9, "share_of_copy", share);
    CHECK(command->c, json != NULL);
    json_dumpf(json, stdout, JSON_REAL_PRECISION(6));
    json_decref(json);
    putchar('\n');
}

static void draw_bar(size_t done, size_t count)
{
    static const char full[] = "##############################";
    int width = (int)strlen(full);
    fprintf(stderr, "[%-*.*s] %zu/%zu", width, (int)((size_t)width * done / count), full, done,
            count);
}

/* On a terminal, each line replaces the progress bar, which is drawn again below it. */
static bool show_trial(void *user, const TileTrial *trial)
{
    bool terminal = *(const bool *)user;
    size_t done = trial->index + 1;
    fprintf(stderr, "%s%zu/%zu [%s] ", terminal ? "\r\033[K" : "", done, trial->count,
            trial->statics);
    if (trial->skipped)
        fprintf(stderr, "skipped: %.*s\n", (int)strcspn(trial->skipped, "\n"), trial->skipped);
    else
        fprintf(stderr, "%.2f us\n", trial->seconds * 1e6);
    if (terminal && done < trial->count)
        draw_bar(done, trial->count);
    return true;
}

void tune_kernel(Command *command)
{
    DeviceInfo device;
    if (command->options.output && strcmp(command->options.output, "-") == 0)
        fail_usage(command, "for tune, -o names a tuning file to add to, so it cannot be -");
    const Arguments *arguments = arguments_on_gpu(command, &device);
    bool terminal = isatty(STDERR_FILENO);
    const TileKernel *best = tile_kernel_tune(arguments->kernel, arguments->args, arguments->count,
                                              NULL, show_trial, &terminal, &command->error);
    if (terminal)
        fputs("\r\033[K", stderr);
    require(command, best);
    Text flags = {.c = command->c};
    const TileStatic *parameter;
    for (size_t i = 0; (parameter = tile_kernel_static(best, i)); i++)
        if (parameter->values)
            text_printf(&flags, "%s-D %s=%s", flags.data ? " " : "", parameter->name,
                        parameter->values);
    fprintf(stderr, flags.data ? "fastest on %s:\n" : "on %s there is one variant, and no flag\n",
            device.name);
    puts(flags.data ? flags.data : "");
    if (command->options.output)
        CALL(command, tile_kernel_save_tuning, best, command->options.output);
}
