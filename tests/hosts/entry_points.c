/* Looks up each driver symbol on standard input in every way, and prints a line for each answer:
 * the question, its results, and the file and offset that the address lies at. */
#define _GNU_SOURCE
#include "cuda_api.h"
#include <dlfcn.h>

static const int versions[] = {2000, 3000, 3020, 4000, 6050, 7000, 9000, 10000, 10010, 11000, 11010, 11020, 11030,
                               11040, 11070, 11080, 12000, 12020, 12030, 12050, 12080, 12090, 13000, 13020};

static void print_place(void *address) {
    static void *last;
    static Dl_info info;
    if (address && address != last && !dladdr(last = address, &info)) exit(2);
    if (address) printf("\t%s\t%zu\n", basename(info.dli_fname), (size_t)((char *)address - (char *)info.dli_fbase));
    else printf("\tnowhere\t0\n");
}

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(&cuGetProcAddress) first_form = dlsym(driver, "cuGetProcAddress");
    __typeof__(&cuGetProcAddress_v2) second_form = dlsym(driver, "cuGetProcAddress_v2");
    char name[256];
    while (scanf("%255s", name) == 1) {
        printf("%s by dlsym", name);
        print_place(dlsym(driver, name));
        if (strchr(name, '_')) continue;
        for (size_t index = 0; index < sizeof versions / sizeof *versions; index++) {
            for (int flags = 0; flags <= 2; flags++) {
                void *address = NULL;
                int status = -1, result = first_form(name, &address, versions[index], flags);
                printf("%s %d %d by the first form: %d", name, versions[index], flags, result);
                print_place(address);
                address = NULL;
                result = second_form(name, &address, versions[index], flags, &status);
                printf("%s %d %d by the second form: %d %d", name, versions[index], flags, result, status);
                print_place(address);
            }
        }
    }
}
