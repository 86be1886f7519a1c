# The image for kuberay.yaml. Build it from the top of the checkout.
FROM rayproject/ray:2.61.0-py311-cpu
# torch brings its own CUDA, and builds some of its GPU kernels when it first needs them.
RUN sudo apt-get -qq update && sudo apt-get -qq install --no-install-recommends g++
COPY --chown=ray pyproject.toml README.md cluster.yaml raygge-source/
COPY --chown=ray raygge raygge-source/raygge
COPY --chown=ray search_spaces raygge-source/search_spaces
COPY --chown=ray clusters raygge-source/clusters
RUN pip install --no-cache-dir ray==2.61.0 torch==2.13.0 "./raygge-source[text]"
