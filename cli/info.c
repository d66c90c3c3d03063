/* `tilec info`: what a file holds, or what this machine has. */
#include "cli/command.h"
#include "cli/ptxas.h"

#include <stdio.h>
#include <stdlib.h>

static void show_file(Command *command)
{
    open_module(command);
    char *description = module_describe(command->module, &command->error);
    require(command, description);
    fputs(description, stdout);
    free(description);
}

/* Having no driver or no GPU is an answer; a driver that fails is an error. */
static bool is_present(Command *command, const char *what, TileStatus status)
{
    if (status == TILE_ERROR_NO_DRIVER || status == TILE_ERROR_NO_GPU)
        printf("%s: none (%s)\n", what, command->error.message);
    else
        require(command, status == TILE_OK);
    return status == TILE_OK;
}

static void show_gpus(Command *command)
{
    int version, count;
    if (!is_present(command, "driver", driver_version(&version, &command->error))) {
        puts("GPU: none");
        return;
    }
    printf("driver: CUDA %d.%d\n", version / 1000, version % 1000 / 10);
    if (!is_present(command, "GPU", tile_device_count(&count, &command->error)))
        return;
    for (int device = 0; device < count; device++) {
        DeviceInfo info;
        CALL(command, device_info, device, &info);
        printf("GPU %d: %s, sm_%d, %d SMs, %zu MiB, %d bytes of shared memory a block; ", device,
               info.name, info.capability, info.sm_count, info.memory_bytes >> 20,
               info.shared_per_block);
        if (info.arch)
            printf("best with --arch %s\n", info.arch);
        else
            puts("too old for tilec");
        if (info.caveat)
            printf("  %s\n", info.caveat);
    }
}

static void show_shipped_kernels(void)
{
    enum { WIDTH = 100 };
    int column = printf("shipped kernels:");
    const char *name;
    for (size_t i = 0; (name = tile_shipped_kernel_name(i)); i++) {
        if (column + 1 + strlen(name) > WIDTH)
            column = printf("\n ") - 1;
        column += printf(" %s", name);
    }
    putchar('\n');
}

void show_info(Command *command)
{
    if (command->options.file) {
        show_file(command);
        return;
    }
    printf("tilec %s\n", tile_version());
    const char *ptxas = ptxas_find(command->c);
    if (ptxas)
        printf("ptxas: %s, %s\n", ptxas, ptxas_version(command->c, ptxas));
    else
        puts("ptxas: none on the PATH (only -o FILE.cubin needs it)");
    show_gpus(command);
    show_shipped_kernels();
}
