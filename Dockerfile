ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/sysid \
 && /opt/sysid/bin/pip install --no-cache-dir --constraint constraints.txt .
# What never runs: installers, libraries' own tests, and Arrow's headers and network clients.
RUN /opt/sysid/bin/pip uninstall --yes pip setuptools \
 && cd /opt/sysid/lib/python3*/site-packages \
 && find . -type d -name tests -prune -exec rm -r {} + \
 && cd pyarrow \
 && rm -rf include *flight* libarrow_azure.* libarrow_gcs.* libarrow_s3.*

FROM $BASE
COPY --from=build /opt/sysid /opt/sysid
ENV PATH=/opt/sysid/bin:$PATH SYSID_DATA_DIR=/var/lib/sysid SYSID_CACHE_DIR=/var/cache/sysid
# Any user may read the compiled code. One given by number alone is in group 0, and may store data.
RUN useradd --uid 10001 sysid \
 && install -d -o sysid -g sysid -m 755 /home/sysid "$SYSID_CACHE_DIR" \
 && install -d -o sysid -g 0 -m 770 "$SYSID_DATA_DIR"
USER sysid
WORKDIR /home/sysid
# Kernels are compiled for the processor that builds the image; another compiles them at first use.
RUN sysid compile
VOLUME /var/lib/sysid
EXPOSE 8000
ENTRYPOINT ["sysid"]
# Needs SYSID_API_KEYS: without keys the service binds to loopback only.
CMD ["serve", "--host", "0.0.0.0"]
